"""The lowest floor: tensors, kernels, rules, and the one call that binds them."""

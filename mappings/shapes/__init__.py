"""Ops that give a tensor another shape, or join, split, repeat and rearrange tensors."""

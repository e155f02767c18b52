"""Arithmetic on two operands, and the ops that scale, add up, convert and bound tensors."""

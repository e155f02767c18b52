"""Scaling of the slices whose norm exceeds a limit."""

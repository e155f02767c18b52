"""Ops that make a tensor from attributes or shapes, and those that copy or count."""

"""Ops that make, decode, pool and select boxes."""

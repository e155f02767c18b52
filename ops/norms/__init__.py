"""Normalisations and norms."""

"""Convolutions, their transposes, and unfold."""

"""Saved Paddle programs: reading them without Paddle, and following their shapes."""

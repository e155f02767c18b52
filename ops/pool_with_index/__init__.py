"""Max pooling that also reports where each maximum lies."""

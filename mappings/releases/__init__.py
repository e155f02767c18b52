"""What Paddle's releases do differently: `table` says when, and `models` computes it."""

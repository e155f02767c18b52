"""What a move to another release does to each op of a saved program. Needs no Paddle."""

"""Runs files of Paddle's OpTest classes, to learn which calls they would check."""

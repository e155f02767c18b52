"""A saved program on one Paddle release, and each of its ops again on another."""

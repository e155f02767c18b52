"""What each Paddle release does differently, and the imitation of it."""

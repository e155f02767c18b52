"""The releases' CPU arithmetic, with a switch for each row. A module lists its own in `MODELS`."""

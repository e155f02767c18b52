"""The known differences. A module lists its own in `ROWS`."""

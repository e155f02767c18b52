"""Checks turn what devices computed into result records. They never print."""

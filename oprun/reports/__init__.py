"""Reports show result records. They never compute a verdict."""

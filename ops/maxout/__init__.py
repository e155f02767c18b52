"""The maximum over groups of adjacent channels."""

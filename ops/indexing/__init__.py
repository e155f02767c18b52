"""Ops that read or write part of a tensor, by ranges or by indices."""

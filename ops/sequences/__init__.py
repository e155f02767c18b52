"""Ops that work along sequences, padded or laid end to end with offsets."""

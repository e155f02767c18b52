"""Ops that resize, warp, rearrange and pad images."""

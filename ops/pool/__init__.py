"""pool2d and pool3d."""

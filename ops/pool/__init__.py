"""pool2d and pool3d, max pooling that also says where each maximum lies, and maxout."""

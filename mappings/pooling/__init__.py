"""pool2d, pool3d, their with_index forms and maxout."""

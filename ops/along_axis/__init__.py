"""take_along_axis and put_along_axis."""

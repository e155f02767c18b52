"""One file for each command, which defines `command`."""

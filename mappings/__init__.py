"""Legacy op names, slots and attributes, and the kernel call that each becomes."""

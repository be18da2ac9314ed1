"""What a problem is: its axes, its line, its traits, and whether a kernel takes it."""

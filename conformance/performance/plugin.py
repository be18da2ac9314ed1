"""The pytest hooks of the performance chapter."""

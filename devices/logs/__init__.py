"""Reads the files of `--shape`: recordings, vendors' logs and torch's profiler traces."""

"""Puts a problem on the device and launches it, in a process of its own if it may be fatal."""

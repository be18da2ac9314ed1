"""Follows a live model, for `check_gemms` and `record_gemms`."""

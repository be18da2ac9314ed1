"""`xconform judge`: a verdict on each of many files."""

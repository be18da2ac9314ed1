"""Which problems a case checks, and how much of the space they cover."""

"""Each file calls one runtime and imports nothing of the suite: reproducers get its source."""

"""`check_gemms`: the products of a live model, judged on their own values."""

"""The inputs of a problem, the answer that they must give, and where a result is wrong."""

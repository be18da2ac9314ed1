"""From a failure to its finding: the plainest problem, the rule, known bugs and the script."""

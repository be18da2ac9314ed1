# These are slow or need more than CI has, so they run only when named, as in `make test-vendors`.
collect_ignore = ["test_executorch.py", "test_ggml.py", "test_default_runs.py"]

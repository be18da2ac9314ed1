# Each file needs an environment of its own, so they run only when named, as run.sh does.
collect_ignore_glob = ["test_*.py"]

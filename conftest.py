pytest_plugins = ["xconform.conformance.harness.plugin"]

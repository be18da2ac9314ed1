import os

import hypothesis

from xconform.conformance.harness.worker.running import share_cores

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
share_cores()
os.environ["OMP_WAIT_POLICY"] = "passive"  # tests run side by side, so spinning only steals time

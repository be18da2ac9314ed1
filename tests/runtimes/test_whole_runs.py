"""What `make run` does with each runtime, but for speed, which is measured and held to nothing."""

import pytest

from tests.plugins.outcomes import ANY_SPEED, Run, environment


@pytest.mark.parametrize("device", ["onnxruntime", "ggml", "executorch", "mlx"])
def test_a_default_run_is_green(tmp_path, device):
    run = Run(tmp_path, f"--device={device}", ANY_SPEED, env=environment())
    assert (run.faults(), run.done.returncode) == ([], 0)
    assert {"gemm.shape.tails", "tolerance.bound.random"} <= run.passed()

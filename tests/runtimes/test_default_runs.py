"""A third of what `make run` does with each runtime. Speed is measured and held to nothing."""

import pytest

from tests.plugins.outcomes import ANY_SPEED, Run, environment


@pytest.mark.parametrize("device", ["onnxruntime", "ggml", "executorch", "mlx"])
def test_a_shard_of_the_default_run_is_green(tmp_path, device):
    run = Run(tmp_path, f"--device={device}", "--shard=1/3", ANY_SPEED, env=environment())
    assert (run.faults(), run.done.returncode) == ([], 0)
    assert {"gemm", "tolerance"} <= {name.partition(".")[0] for name in run.passed()}

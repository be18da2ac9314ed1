from itertools import count
from textwrap import dedent

import pytest

from xconform.devices.cpu import CpuDevice
from xconform.devices.user_kernel import load_kernel

HEADER = "import numpy as np, torch\nfrom xconform.kernels import declare\n"


@pytest.fixture(scope="session")
def cpu():
    device = CpuDevice()
    yield device
    device.close()


@pytest.fixture
def load(cpu, tmp_path):
    """Makes a kernel of the source of a file that defines `gemm`."""
    numbers = count()

    def loaded(source, header=HEADER):
        file = tmp_path / f"mine{next(numbers)}.py"
        file.write_text(header + dedent(source))
        return load_kernel(cpu, f"{file}:gemm")

    return loaded

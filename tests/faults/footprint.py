import tempfile
from pathlib import Path

from tests.doubles import NumpyDevice
from tests.faults import Fault


class OneLibrary(NumpyDevice):
    """Its library is a sparse file."""

    def __init__(self, name="gemm_kernels.dll", size=2**31, magic=b"MZ"):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        with Path(self.folder.name, name).open("wb") as file:
            file.write(magic)
            file.truncate(size)

    def libraries(self):
        return [Path(self.folder.name)]

    def close(self):
        self.folder.cleanup()


FAULTS = [Fault("footprint.libraries", "image-of-2-gib", OneLibrary, says="gemm_kernels.dll is 2")]

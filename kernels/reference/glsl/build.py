"""Compiles the shaders to the SPIR-V that ships: python build.py [GLSLANG [FOLDER]]"""

import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).parent
NARROW = ("f16", "bf16", "i8")
VARIANTS = {
    "tiled": ("f64", "f32", *NARROW),
    "coopmat": NARROW,
    "coopmat2": ("f16", "bf16"),
    "pack": NARROW,
}


def build(glslang: str = "glslang", folder: str | Path = SOURCES / "spirv") -> None:
    for kernel, dtypes in VARIANTS.items():
        # Cooperative matrix 2 needs SPIR-V 1.6.
        version = "vulkan1.3" if kernel == "coopmat2" else "vulkan1.2"
        for dtype in dtypes:
            target, source = Path(folder, f"{kernel}_{dtype}.spv"), SOURCES / f"{kernel}.comp"
            options = ["--quiet", "-V", "-g0", "--target-env", version, f"-D{dtype.upper()}"]
            subprocess.run([glslang, *options, "-o", str(target), str(source)], check=True)


if __name__ == "__main__":
    build(*sys.argv[1:])

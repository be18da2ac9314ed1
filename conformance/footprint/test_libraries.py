"""The size of the backend's native libraries."""

from pathlib import Path

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.reports.model.libraries import IMAGE_LIMIT, Library, libraries_in, size_text, standing

# ELF, and Mach-O for one architecture or several. Their loaders have no such limit, and sound
# builds with debug information or code for many GPUs do pass it.
_UNLIMITED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


@requirement("footprint.libraries", per="device")
def test_libraries(case: Case) -> None:
    """Each native library can be loaded at its size: a Windows image stays under 2 GiB."""
    listed = (lib for path in case.device.libraries() for lib in libraries_in(Path(path)))
    found = {lib.file or lib.name: lib for lib in listed}
    libraries = sorted(found.values(), key=lambda library: -library.bytes)
    if not libraries:
        raise Unsupported("the device names no native libraries")
    case.series["libraries"] = [{"name": lib.name, "bytes": lib.bytes} for lib in libraries]
    case.measurements["largest library bytes"] = libraries[0].bytes
    case.measurements["library bytes"] = sum(library.bytes for library in libraries)
    large = [library for library in libraries if standing(library, IMAGE_LIMIT)]
    if over := [lib for lib in large if lib.bytes > IMAGE_LIMIT and _is_limited(lib)]:
        raise Failure(f"{_sizes(over)}: an image must stay under 2 GiB, so split it")
    if large:
        case.measurements["near the limit"] = f"{_sizes(large)}, where Windows allows 2 GiB"


def _is_limited(library: Library) -> bool:
    if library.file is None:
        return library.name.lower().endswith((".dll", ".pyd"))
    with library.file.open("rb") as file:
        return file.read(4) not in _UNLIMITED


def _sizes(libraries: list[Library]) -> str:
    return ", ".join(f"{library.name} is {size_text(library.bytes)}" for library in libraries)

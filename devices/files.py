"""Loads FILE.py:NAME, for device plugins and for users' kernels."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

# The path may hold colons itself, as in C:\gemm.py.
_FORM = re.compile(r"(.*\.py)\s*(?::([^/\\]*))?", re.IGNORECASE)
_loaded: dict[Path, ModuleType] = {}


class LoadError(Exception):
    """FILE.py:NAME cannot be loaded. The message is one line, and names the cause."""


def names_file(text: str) -> bool:
    """Whether `text` is meant as FILE.py:NAME, even if the name is left out."""
    return _FORM.fullmatch(text.strip()) is not None


def load_object(text: str) -> object:
    """What FILE.py calls NAME. A file runs once in a process, however often it is named."""
    form = _FORM.fullmatch(text.strip())
    if not form:
        raise LoadError(f"{text!r} is not FILE.py:NAME")
    file, name = form[1], (form[2] or "").strip()
    module = _module(file)
    if name and hasattr(module, name):
        return getattr(module, name)
    alike = [other for other in vars(module) if other.lower() == name.lower()]
    if len(alike) == 1:
        return getattr(module, alike[0])
    missing = f"{file} has no {name!r}" if name else f"{file} needs a name, as in {file}:NAME"
    raise LoadError(f"{missing}; it defines {', '.join(_own_names(module)) or 'nothing to call'}")


def describe(error: BaseException, folder: Path | None = None) -> str:
    """`error` on one line, with the last place under `folder` that it passed through."""
    if isinstance(error, SystemExit):
        what = f"it calls sys.exit({error.code!r})"
    else:
        what = f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if folder and file.is_relative_to(folder) and "site-packages" not in file.parts:
            return what if file == Path(__file__) else f"{what} ({file.name}, line {frame.lineno})"
    return what


def _own_names(module: ModuleType) -> list[str]:
    callables = {n: v for n, v in vars(module).items() if callable(v) and not n.startswith("_")}
    own = [n for n, v in callables.items() if getattr(v, "__module__", "") == module.__name__]
    return own or list(callables)


def _module(file: str) -> ModuleType:
    path = Path(os.path.expanduser(file)).resolve()
    if path not in _loaded:
        if not path.is_file():
            raise LoadError(f"there is no file {file}")
        try:
            _loaded[path] = _run(path)
        except (Exception, SystemExit) as error:
            raise LoadError(f"{file} cannot be loaded: {describe(error, path.parent)}") from error
    return _loaded[path]


def _run(path: Path) -> ModuleType:
    """Run the file inside a package of its own, where relative imports work and no name clashes."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    package = module_from_spec(ModuleSpec(f"_xconform_file_{len(_loaded)}", None, is_package=True))
    package.__path__ = [str(root)]
    name = ".".join([package.__name__, *path.parent.relative_to(root).parts, path.stem])
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = module_from_spec(spec)
    # Dataclasses and Triton's inspect.getsource find a module through sys.modules.
    sys.modules.update({package.__name__: package, name: module})
    _forget_namesakes(path.parent)
    with _searched_first(root), _searched_first(path.parent):
        # Not exec_module: its bytecode cache misses an edit of the same size in the same second.
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module


def _forget_namesakes(folder: Path) -> None:
    """Let old/gemm.py and new/gemm.py each import the helpers.py that lies beside it."""
    others = {path.parent for path in _loaded} - {folder}
    for sibling in folder.glob("*.py"):
        file = getattr(sys.modules.get(sibling.stem), "__file__", None)
        if file and Path(file).parent in others:
            del sys.modules[sibling.stem]


@contextmanager
def _searched_first(folder: Path) -> Iterator[None]:
    """Afterwards `folder` is searched last: late imports find it, and it shadows nothing."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))

"""Loads FILE.py:NAME, for device plugins and for users' kernels."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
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


def names_code(text: str) -> bool:
    """Whether `text` is meant as a user's kernel: in a file, in a module, or in `torch.ops`."""
    return names_file(text) or ":" in text or text.strip().startswith("torch.")


def load_object(text: str) -> object:
    """What FILE.py calls NAME. A file runs once in a process, however often it is named."""
    if not names_file(text):
        raise LoadError(f"{text!r} is not FILE.py:NAME")
    return located(text)[1]


def unnamed(text: str) -> ModuleType | None:
    """The module of a FILE.py that comes with no NAME."""
    form = _FORM.fullmatch(text.strip())
    return _module(form[1]) if form and not (form[2] or "").strip() else None


def located(text: str) -> tuple[ModuleType, object]:
    """The module of FILE.py:NAME or package.module:NAME, and what it calls NAME."""
    if form := _FORM.fullmatch(text.strip()):
        home, name = form[1], (form[2] or "").strip()
        module = _module(home)
    else:
        if text.strip().startswith("torch.ops"):  # which is no module that could be imported
            text = "torch:" + re.sub(":+", ".", text.strip().removeprefix("torch."))
        home, _, name = (part.strip() for part in text.partition(":"))
        module = _imported(home)
    with suppress(AttributeError):
        operator = name.startswith("torch.ops.")
        return module, attrgetter(name[6 * operator :])(_imported("torch") if operator else module)
    alike = [other for other in vars(module) if other.lower() == name.lower()]
    if len(alike) == 1:
        return module, getattr(module, alike[0])
    missing = f"{home} has no {name!r}" if name else f"{home} needs a name, as in {home}:NAME"
    if "ops." in name:
        raise LoadError(f"{missing}; name the module that registers it: MODULE:torch.ops.LIB.OP")
    defined = ", ".join(_own_names(module)[:20]) or "nothing to call"
    raise LoadError(f"{missing}; it defines {defined}")


def _imported(name: str) -> ModuleType:
    try:
        with _searched_first(Path.cwd()):
            return import_module(name)
    except (Exception, SystemExit) as error:
        raise LoadError(f"{name} cannot be imported: {describe(error, Path.cwd())}") from error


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
    """Run the file under a name that clashes with none, or import it with the package it is in."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    package = module_from_spec(ModuleSpec(f"_xconform_file_{len(_loaded)}", None, is_package=True))
    package.__path__, parts = [str(root)], [*path.parent.relative_to(root).parts, path.stem]
    sys.modules[package.__name__], name = package, ".".join([package.__name__, *parts])
    if len(parts) > 1 and path.stem.isidentifier():
        taken = getattr(sys.modules.get(parts[0]), "__path__", [root / parts[0]])
        own = Path(next(iter(taken))).resolve() == root / parts[0]
        with _searched_first(path.parent), _searched_first(root):
            return import_module((".".join(parts) if own else name).removesuffix(".__init__"))
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = module_from_spec(spec)
    # Dataclasses and Triton's inspect.getsource find a module through sys.modules.
    sys.modules[name] = module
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

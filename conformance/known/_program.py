"""Makes a whole program of a witness: its source, and that of all that it uses in this project.

The witness and its helpers stay ordinary modules, which are linted and typed. The program has
their statements in one file, and imports only the standard library, NumPy and the backend.
"""

import ast
import linecache
import re
import symtable
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from textwrap import fill, indent
from typing import Any

_SHOWING = f"{__package__}._showing"
# By package, what says that a device is absent. Elsewhere a failed import says so.
_LACKS = dict.fromkeys(("torch", "torch-npu", "cuda"), (_SHOWING, "torch_lacks"))
_LACKS["ggml"] = (f"{__package__}._ggml", "ggml_lacks")
_FOR_LINTERS = re.compile(r" +# (type: ignore|noqa).*")
_USAGE = """\
Run it as `python FILE [DEVICE]`. It prints what is right and what it got, and exits with 1 or
crashes while the bug is there, with 0 if it is not, and with 4 if it cannot tell."""
_ONE_THREAD = """\
if __name__ == "__main__":  # on a busy machine, threads stall at their barriers
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1\""""


@cache
def program(module: str, title: str, package: str, device: str, timed: bool) -> str:
    """The text for the `witness` of a module. `device` is the one that it uses by default."""
    parts = _Parts()
    parts.add(module, "witness")
    arguments = ["witness", f'"{device}"']
    if package in _LACKS:
        home, lacks = _LACKS[package]
        parts.add(home, lacks)
        arguments.append(lacks)
    parts.add(_SHOWING, "main")
    if timed:
        parts.imports.add(_Import("os"))
    standard = [x for x in parts.imports if x.package in sys.stdlib_module_names]
    backend = [x for x in parts.imports if x not in standard]
    head = [f'"""{fill(f"{title}.", 96)}\n\n{_USAGE}\n"""', _import_lines(standard)]
    if timed:
        head.append(_ONE_THREAD)
    guarded = (
        f"try:\n{indent(_import_lines(backend), '    ')}\n"
        "except (ImportError, OSError) as missing:\n"
        '    print(f"cannot tell: {missing}".partition("\\n")[0], file=sys.stderr)\n'
        "    sys.exit(4)"
    )
    footer = f'if __name__ == "__main__":\n    main({", ".join(arguments)})\n'
    return "\n\n\n".join(["\n\n".join([*head, guarded]), *parts.statements, footer])


@cache
def names_of(text: str) -> dict[str, Any]:
    """What a program defines, once it has run as a module of this process."""
    file = f"<witness {hash(text):x}>"
    # Triton reads the source of its kernels.
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    names: dict[str, Any] = {"__name__": "witness"}
    exec(compile(text, file, "exec"), names)
    return names


@dataclass(frozen=True)
class _Import:
    """`import module as alias`, or with a `name`, `from module import name`."""

    module: str
    name: str = ""
    alias: str | None = None

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def binds(self) -> str:
        return self.alias or self.name or self.package


class _Parts:
    """The statements that some names need, each after those that it needs in turn."""

    def __init__(self) -> None:
        self.imports: set[_Import] = set()
        self.statements: list[str] = []
        self._seen: set[tuple[str, str]] = set()
        self._homes: dict[str, str] = {}

    def add(self, module: str, name: str) -> None:
        if (module, name) in self._seen:
            return
        self._seen.add((module, name))
        lines, tree = _parsed(module)
        for one in _imports_in(tree):
            if one.binds == name and one.package == "xconform":
                self.add(one.module, one.name)
            elif one.binds == name:
                self.imports.add(one)
        for statement in (x for x in tree.body if name in _bound_by(x)):
            if self._homes.setdefault(name, module) != module:
                raise ValueError(f"both {module} and {self._homes[name]} define {name}")
            text = _text_of(statement, lines)
            for needed in _globals_of(symtable.symtable(text, module, "exec")):
                self.add(module, needed)
            if text not in self.statements:  # one statement may bind several names
                self.statements.append(text)


@cache
def _parsed(module: str) -> tuple[list[str], ast.Module]:
    """It is read and not imported, since its backend may be absent."""
    spec = find_spec(module)
    assert spec is not None
    source = Path(str(spec.origin)).read_text("utf-8")
    return source.splitlines(), ast.parse(source)


def _imports_in(tree: ast.Module) -> Iterator[_Import]:
    """Those inside functions too, which all move to the top of the program."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (_Import(x.name, alias=x.asname) for x in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (_Import(str(node.module), x.name, x.asname) for x in node.names)


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _text_of(statement: ast.stmt, lines: Sequence[str]) -> str:
    """With its decorators and the comment above it, and without its imports."""
    first = min(x.lineno for x in (statement, *getattr(statement, "decorator_list", ()))) - 1
    while lines[first - 1].startswith("#"):
        first -= 1
    left_out: set[int] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Import | ast.ImportFrom):
            after = node.end_lineno or node.lineno
            left_out.update(range(node.lineno - 1, after if lines[after] else after + 1))
    kept = (lines[i] for i in range(first, statement.end_lineno or 0) if i not in left_out)
    return "\n".join(_FOR_LINTERS.sub("", line) for line in kept)


def _globals_of(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (x.get_name() for x in scope.get_symbols() if x.is_global() and x.is_referenced())
    for inner in scope.get_children():
        yield from _globals_of(inner)


def _import_lines(imports: Sequence[_Import]) -> str:
    plain: list[str] = []
    names: dict[str, list[str]] = {}
    for one in sorted(imports, key=lambda x: (x.module, x.name)):
        alias = f" as {one.alias}" if one.alias else ""
        if one.name:
            names.setdefault(one.module, []).append(one.name + alias)
        else:
            plain.append(f"import {one.module}{alias}")
    return "\n".join([*plain, *(f"from {x} import {', '.join(some)}" for x, some in names.items())])

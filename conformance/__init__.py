"""The suite. The functions named here are public, and load it only when they are used."""

from importlib import import_module
from typing import Any

_HOMES = {"assert_gemm": "asserting", "check_gemms": "live.checking", "check_kernel": "checking"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

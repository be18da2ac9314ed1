"""Keeps the garbage collector off what imports make: many objects, and little garbage."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def long_lived() -> Iterator[None]:
    """No garbage is collected in here, and no later collection walks what exists at the end."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@atexit.register
def _release_triton() -> None:
    """Or its bindings print pages about leaks. Any other process ends sooner without."""
    if "triton" in sys.modules:
        gc.unfreeze()

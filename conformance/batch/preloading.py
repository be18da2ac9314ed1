"""Imported by the process that the files' processes are forked from, so that none of them need."""

import gc
from importlib import import_module

from xconform.conformance.catalogue import catalogue
from xconform.conformance.known import known_bugs

gc.disable()
for _name in ("ml_dtypes", "jinja2", "xconform.devices.cpu", "xconform.conformance.batch.work"):
    import_module(_name)
catalogue()
known_bugs()
gc.freeze()
gc.enable()

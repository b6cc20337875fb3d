"""Private copies of the standard modules that tests replace, taken before any test runs.

Tests patch `os.write`, freeze `time` and fake the file system, and freezegun and pyfakefs also
replace such functions in every module that has imported them. Code that runs in the tests'
process therefore uses `from .originals import os`, which no patch reaches.

A copy has its own global variables, so this suits only modules that are used for their functions.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import time
import tokenize
import traceback
from types import FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

__all__ = [
    "gc",
    "gettrace",
    "monotonic",
    "os",
    "setprofile",
    "settrace",
    "signal",
    "time",
    "tokenize",
    "traceback",
]

_COPIED = {"gc", "genericpath", "os", "posixpath", "signal", "time", "tokenize", "traceback"}
_copy_by_name: dict[str, SimpleNamespace] = {}

gettrace, settrace, setprofile = sys.gettrace, sys.settrace, sys.setprofile


def _copy(module: ModuleType) -> Any:
    """Return the module's names in an object that is no module, so that no search finds it."""
    if module.__name__ not in _copy_by_name:
        names = vars(_copy_by_name.setdefault(module.__name__, SimpleNamespace()))
        names.update(vars(module))
        for name, value in vars(module).items():
            if isinstance(value, ModuleType) and value.__name__ in _COPIED:
                names[name] = _copy(value)
            elif isinstance(value, FunctionType) and value.__globals__["__name__"] in _COPIED:
                names[name] = _copy_function(value)
    return _copy_by_name[module.__name__]


def _copy_function(function: FunctionType) -> FunctionType:
    """Return the function with copied globals, since `realpath` itself calls `os.lstat`."""
    names = vars(_copy(sys.modules[function.__globals__["__name__"]]))
    copy = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


if not TYPE_CHECKING:
    gc, os, signal, time = _copy(gc), _copy(os), _copy(signal), _copy(time)
    tokenize, traceback = _copy(tokenize), _copy(traceback)


def monotonic() -> float:
    """Return the monotonic clock. Some releases of time-machine patch `time.monotonic` in C."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)

"""Bytecode by the content of its source, so that a worker compiles only the files that changed.

Python's own cache does not help a new sandbox, or an environment that is mounted read-only and has
no bytecode. The host keeps what the baseline compiled, and gives each worker a private copy.
"""

from __future__ import annotations

import base64
import marshal
import sys
import threading
import warnings
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from types import CodeType
from typing import Any, Callable, TypeVar

from .originals import os, time

_MAX_BYTES = 32 << 20  # Each worker gets all of it through a pipe.
_CLOCK_SLACK_SECONDS = 1  # A file's time comes from a coarser clock.

T = TypeVar("T")


class BytecodeCache:
    """The compiled code that a worker may use. With `records`, it also notes what it compiles."""

    def __init__(self, code_by_key: dict[str, bytes], records: bool) -> None:
        self._code_by_key = code_by_key
        self._records = records
        self._began = time.time()
        self._used: dict[str, bytes] = {}  # Empty for code that the host has already.
        self._bytes_left = _MAX_BYTES

    def install(self) -> None:
        """Answer the import system whenever it is about to compile a file."""
        original: Any = SourceFileLoader.source_to_code

        def source_to_code(loader: Any, data: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
            compile_source = partial(original, loader, data, path, *args, **kwargs)
            if type(data) is not bytes or kwargs:  # An import hook or `py_compile` is calling.
                return compile_source()
            key = key_of(path, data, "module")
            return self.find(key) or self.compile(key, path, compile_source, lambda code: code)

        SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment]

    def find(self, key: str) -> CodeType | None:
        data = self._code_by_key.get(key)
        if not data:
            return None
        self._note(key, data, is_new=False)
        return marshal.loads(data)  # type: ignore[no-any-return]

    def compile(
        self, key: str, path: str, compile_source: Callable[[], T], code_in: Callable[[T], CodeType]
    ) -> T:
        """Return the result of `compile_source`, and note the code in it.

        Left out are a file that a test wrote, and one whose warnings cached code would hide.
        """
        # The warning filters are shared by all threads.
        if self._records and threading.active_count() == 1:
            with suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("error")
                if os.stat(path).st_mtime < self._began - _CLOCK_SLACK_SECONDS:
                    result = compile_source()
                    self._note(key, marshal.dumps(code_in(result)), is_new=True)
                    return result
        return compile_source()

    def used(self) -> dict[str, str]:
        """Return the key of all code that was used, with the code in base64 if it is new."""
        return {key: base64.b64encode(data).decode() for key, data in self._used.items()}

    def _note(self, key: str, data: bytes, is_new: bool) -> None:
        if self._records and key not in self._used and len(data) <= self._bytes_left:
            self._bytes_left -= len(data)
            self._used[key] = data if is_new else b""


def key_of(path: object, source: bytes, compiler: str) -> str:
    """Return the key of a file's code. `compiler` names whatever else the code depends on."""
    context = ascii((MAGIC_NUMBER, sys.flags.optimize, compiler, str(path))).encode()
    return blake2b(context + source, digest_size=20).hexdigest()

"""Parses Python code safely while other threads do the same.

Python 3.11.0 to 3.11.7 keeps one depth counter for all threads while it builds a tree (CPython's
gh-106905). If the garbage collector runs a finalizer meanwhile, another thread can start a parse,
and the first then raises SystemError. With the collector paused, no other thread can interrupt.
"""

import ast
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()  # Or one thread could restart the collector during another's parse.


@contextmanager
def safe_parsing() -> Iterator[None]:
    """Protect a block that calls `ast.parse`, such as a call into a library."""
    with _lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def parse_module(text: str | bytes, filename: str = "<unknown>") -> ast.Module:
    """Return the tree of a file. Raises what `ast.parse` does."""
    with safe_parsing():
        return ast.parse(text, filename)


def parse_expression(text: str) -> ast.expr:
    """Return the tree of one expression. Raises what `ast.parse` does."""
    with safe_parsing():
        return ast.parse(text, mode="eval").body

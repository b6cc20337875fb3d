"""Describes exceptions and exits, in the form of the host's `Failure` and `Frame`."""

from __future__ import annotations

import signal
import types
import warnings
from contextlib import suppress
from itertools import islice
from typing import Iterable

from .originals import tokenize, traceback
from .paths import Repository
from .reprs import BoundedRepr
from .wire import JsonObject

_MESSAGE_CHARS = 3000
_MAX_FRAMES = 16  # Half from each end of a runaway recursion.
_MAX_VALUES = 16
_UNINFORMATIVE = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type)


def _shortener(chars: int, items: int) -> BoundedRepr:
    shortener = BoundedRepr()
    shortener.maxstring = shortener.maxother = shortener.maxlong = chars
    shortener.maxlist = shortener.maxtuple = shortener.maxdict = shortener.maxset = items
    return shortener


def safe_repr(value: object, full: bool = False) -> str:
    """Return a shortened repr, even if the value's own `__repr__` raises."""
    shortener = _shortener(2000, 100) if full else _shortener(160, 10)
    try:
        return clip(shortener.repr(value), 2000 if full else 240)
    except Exception:
        return f"<{type(value).__name__}>"


def clip(text: str, limit: int) -> str:
    """Return the text, with its middle cut out if it is longer than the limit."""
    half = limit // 2
    return text if len(text) <= limit else f"{text[:half]} … {text[-half:]}"


def describe_error(error: BaseException, repository: Repository, detail: bool) -> JsonObject:
    """Return an exception as a failure. Without `detail`, only enough to tell failures apart."""
    frames = describe_frames(traceback.walk_tb(error.__traceback__), repository, detail)
    message = _message(error)
    if isinstance(error, SyntaxError) and (path := repository.relative(error.filename or "")):
        frames.append(_broken_line(path, error))
        message = str(error.msg)
    cause = error.__cause__
    if cause is None and not error.__suppress_context__:
        cause = error.__context__
    if detail and cause is not None:
        origin = describe_frames(traceback.walk_tb(cause.__traceback__), repository, False)
        where = f" at {origin[-1]['path']}:{origin[-1]['line']}" if origin else ""
        message += f"\n(while handling {type(cause).__name__}{where}: {clip(_message(cause), 400)})"
    limit = _MESSAGE_CHARS if detail else 160
    failure = {"kind": type(error).__name__, "message": clip(message, limit), "frames": frames}
    return {**failure, **_describe_origin(error, repository)} if detail else failure


def _describe_origin(error: BaseException, repository: Repository) -> JsonObject:
    """Return the outside module that raised the error, and the classes of the object concerned."""
    outside: list[types.FrameType] = []  # The frames after the repository's last.
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if repository.relative(frame.f_code.co_filename):
            outside.clear()
        elif not frame.f_code.co_filename.startswith("<frozen importlib"):
            outside.append(frame)
    receiver = None
    if isinstance(error, AttributeError):
        receiver = getattr(error, "obj", None)  # Since Python 3.10.
        if type(receiver) is super:
            receiver = receiver.__self__  # type: ignore[attr-defined]
    elif isinstance(error, Warning) and outside:
        receiver = outside[0].f_locals.get("self")
    classes = () if receiver is None else type(receiver).__mro__[:-1]
    return {
        "raised_in": str(outside[0].f_globals.get("__name__", "")) if outside else "",
        "receiver_classes": [f"{each.__module__}.{each.__qualname__}" for each in classes],
    }


def describe_frames(
    stack: Iterable[tuple[types.FrameType, int]], repository: Repository, detail: bool
) -> list[JsonObject]:
    """Return the stack's frames that are in the repository."""
    ours = [(f, line) for f, line in stack if repository.relative(f.f_code.co_filename)]
    if len(ours) > _MAX_FRAMES:
        del ours[_MAX_FRAMES // 2 : -_MAX_FRAMES // 2]
    described = []
    for frame, line in ours:
        code = frame.f_code
        path = repository.relative(code.co_filename)
        entry: JsonObject = {"path": path, "line": line or 0, "function": code.co_name}
        if detail:
            entry["source"] = clip(_source_line(code.co_filename, line or 0), 400)
            entry["values"] = {} if code.co_name == "<module>" else _values(frame)
        described.append(entry)
    return described


def find_syntax_error(path: str, source: bytes) -> JsonObject | None:
    """Return the failure to compile a file, or None if it compiles."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return describe_syntax_error(path, error)
    return None


def describe_syntax_error(path: str, error: Exception) -> JsonObject:
    """Return an error that `compile` raised as a failure."""
    if isinstance(error, SyntaxError):
        frames, message = [_broken_line(path, error)], str(error.msg)
    else:
        frames, message = [], f"{path}: {error}"
    return {"kind": type(error).__name__, "message": message, "frames": frames}


def describe_exit(status: int | None) -> str:
    """Return how a process ended, as words to follow "the process"."""
    if status is None:
        return "stopped answering"
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"exited early with status {status}"


def _broken_line(path: str, error: SyntaxError) -> JsonObject:
    source = clip((error.text or "").strip(), 400)
    return {"path": path, "line": error.lineno or 1, "function": "<module>", "source": source}


def _source_line(filename: str, line: int) -> str:
    """Return a line of a file. `linecache` would read a test's fake file system."""
    with suppress(OSError, SyntaxError, ValueError), tokenize.open(filename) as file:
        return next(islice(file, line - 1, None), "").strip()
    return ""


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(the message cannot be printed)"


def _values(frame: types.FrameType) -> dict[str, str]:
    """Return the reprs of the frame's local variables."""
    named = [
        (name, value)
        for name, value in frame.f_locals.items()
        # Not isinstance, which asks a proxy for its class and so runs its code.
        if str(name).isidentifier() and not issubclass(type(value), _UNINFORMATIVE)
    ]
    return {name: safe_repr(value) for name, value in named[:_MAX_VALUES]}

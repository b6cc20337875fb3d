"""The types that variables really have, which tell a proposer what edits make sense."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from types import CodeType, FrameType

from .originals import setprofile
from .paths import Repository
from .wire import Message

_CALLS_FOR_EACH_FUNCTION = 12  # Later calls seldom show a new type.
_MAX_EVENTS = 500_000  # Then a long test runs on unobserved.
_MAX_MEMBERS = 200


class TypeObserver:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._calls: Counter[CodeType] = Counter()
        self._events = 0
        self._types: dict[tuple[str, int], dict[str, set[str]]] = {}
        self._members: dict[str, set[str]] = {}

    def start(self) -> None:
        self._events = 0
        setprofile(self._on_event)

    def stop(self) -> None:
        setprofile(None)

    def findings(self) -> Message:
        functions = [
            {
                "path": path,
                "first_line": line,
                "types_by_name": {name: sorted(types) for name, types in by_name.items()},
            }
            for (path, line), by_name in self._types.items()
        ]
        members = {name: sorted(found)[:_MAX_MEMBERS] for name, found in self._members.items()}
        return {"functions": functions, "members_by_type": members}

    def _on_event(self, frame: FrameType, event: str, result: object) -> None:
        self._events += 1
        if self._events > _MAX_EVENTS:
            self.stop()
        if event not in ("call", "return"):
            return
        code = frame.f_code
        path = self._repository.relative(code.co_filename)
        if not path or code.co_name == "<module>":
            return
        self._calls[code] += 1
        if self._calls[code] > 2 * _CALLS_FOR_EACH_FUNCTION:
            return
        values = dict(frame.f_locals)
        values.update({f"self.{k}": v for k, v in _attributes(values.get("self")).items()})
        if event == "return":
            values["return"] = result
        by_name = self._types.setdefault((path, code.co_firstlineno), defaultdict(set))
        for name, value in values.items():
            by_name[str(name)].add(self._learn(value))

    def _learn(self, value: object) -> str:
        kind = type(value)
        if kind.__name__ not in self._members:
            self._members[kind.__name__] = {
                name + ("()" if callable(member) or type(member) in _METHODS else "")
                for base in kind.__mro__
                for name, member in vars(base).items()
                if isinstance(name, str) and not name.startswith("__")
            }
        if not issubclass(kind, (type, type(sys))):
            self._members[kind.__name__].update(_attributes(value))
        return kind.__name__


_METHODS = (classmethod, staticmethod)


def _attributes(value: object) -> dict[str, object]:
    """Read without running any of the object's own code."""
    try:
        found = object.__getattribute__(value, "__dict__")
        return {name: item for name, item in found.items() if isinstance(name, str)}
    except Exception:
        return {}

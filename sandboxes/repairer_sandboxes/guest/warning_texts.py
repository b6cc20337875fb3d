"""Reports the text of the warnings that the tests cause, whatever the project's filters say."""

from __future__ import annotations

import warnings
from typing import Any

from . import wire
from .fork_server import SupervisorLink

_MAX_WARNINGS = 200
_TEXT_CHARS = 450


class WarningsPlugin:
    """Sends each distinct text. A warning from compiled code is seen only if pytest records it."""

    def __init__(self, link: SupervisorLink) -> None:
        self._link = link
        self._seen: set[str] = set()
        original = warnings.warn

        def warn(
            message: Any, category: Any = None, stacklevel: int = 1, *args: Any, **kw: Any
        ) -> None:
            self._send(message)
            original(message, category, max(stacklevel, 1) + 1, *args, **kw)

        warnings.warn = warn

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        self._send(warning_message.message)

    def _send(self, message: object) -> None:
        text = " ".join(str(message).split())[:_TEXT_CHARS]
        if text not in self._seen and len(self._seen) < _MAX_WARNINGS:
            self._seen.add(text)
            self._link.send(wire.FINDINGS, {"warnings": [text]})

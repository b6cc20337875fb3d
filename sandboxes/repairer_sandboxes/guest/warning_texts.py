"""Reports the text of the warnings that the tests cause, whatever the project's filters say."""

from __future__ import annotations

import warnings
from typing import Any

from . import wire
from .fork_server import SupervisorLink

_MAX_WARNINGS = 200
_TEXT_CHARS = 450


def report_warnings(link: SupervisorLink) -> None:
    """Send each distinct text that is passed to `warnings.warn` from now on."""
    original = warnings.warn
    seen: set[str] = set()

    def warn(
        message: Any, category: Any = None, stacklevel: int = 1, *args: Any, **kw: Any
    ) -> None:
        text = " ".join(str(message).split())[:_TEXT_CHARS]
        if text not in seen and len(seen) < _MAX_WARNINGS:
            seen.add(text)
            link.send(wire.FINDINGS, {"warnings": [text]})
        original(message, category, max(stacklevel, 1) + 1, *args, **kw)

    warnings.warn = warn

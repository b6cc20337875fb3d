"""Runs the snapshot plugins' own updates, and reports the files that they write."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

import pytest

from . import wire
from .fork_server import SupervisorLink
from .originals import os, traceback
from .paths import Repository
from .pytest_reports import HookWrapper
from .requests import SNAPSHOT_PLUGINS

UPDATE_OPTIONS: dict[str, object] = {
    "update_snapshots": True,  # syrupy
    "inline_snapshot": "fix",
    "regen_all": True,  # pytest-regressions
}

_WRITING_SECONDS = 60


class SnapshotWatcher:
    """The pytest plugin that sends the files which a snapshot plugin has written.

    Files that the tests write for themselves are left out.
    """

    def __init__(self, link: SupervisorLink, repository: Repository) -> None:
        self._link = link
        self._repository = repository
        self._written: set[str] = set()
        sys.addaudithook(self._on_audit_event)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> HookWrapper:
        # syrupy has queued its updates, and would now also delete the snapshots that look unused.
        session.config.option.update_snapshots = False
        # Most plugins write only now, when the supervisor expects pytest to exit.
        self._link.send(wire.COMMAND_STARTED, _WRITING_SECONDS)
        yield
        text_by_path = {}
        for filename in sorted(self._written):
            path = self._repository.relative(filename)
            if path and not path.endswith(".pyc"):
                # A patch holds only text.
                with suppress(OSError, UnicodeDecodeError), open(filename, "rb") as file:
                    text_by_path[path] = file.read().decode()
        self._link.send(wire.FINDINGS, {"snapshot_files": text_by_path})

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            target = arguments[0]
        elif event == "os.rename":
            target = arguments[1]
        else:
            return
        frames = traceback.walk_stack(sys._getframe())
        packages = {str(f.f_globals.get("__name__")).partition(".")[0] for f, _ in frames}
        if not isinstance(target, int) and not packages.isdisjoint(SNAPSHOT_PLUGINS):
            self._written.add(os.path.abspath(os.fsdecode(target)))

"""Paying for costly session fixtures once, where that is sound."""

from __future__ import annotations

import stat
from contextlib import suppress
from typing import Any

import pytest

from . import wire
from .fork_server import Link
from .originals import monotonic, os
from .pytest_reports import Wrapper
from .wire import Message

_COSTLY_SECONDS = 0.1
_DATABASE_FIXTURES = frozenset({"django_db_setup", "django_db_blocker"})


class Stopwatch:
    """The pytest plugin that times the session's fixtures."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        began = monotonic()
        yield
        if fixturedef.scope == "session":
            self._seconds[fixturedef.argname] = monotonic() - began

    def costly(self) -> dict[str, float]:
        return {name: s for name, s in self._seconds.items() if s >= _COSTLY_SECONDS}


def set_up(session: Any, tests: list[str], costly: list[str]) -> bool:
    """Sets up the session fixtures of those tests that need a costly one, for forks to inherit.

    False if that opened a socket, which forks cannot share. A fixture's own error passes through.
    """
    wanted, sockets = set(tests), _sockets()
    for item in session.items:
        names = getattr(item, "fixturenames", ()) if item.nodeid in wanted else ()
        names = [*names, "django_db_setup"] if names and _uses_django_database(item) else names
        if not set(costly).isdisjoint(names):
            session._setupstate.setup(session)
            for name in names:
                if _is_shared(item, name):
                    item._request.getfixturevalue(name)
    return _sockets() == sockets


def _uses_django_database(item: Any) -> bool:
    """pytest-django asks for it only once the test has begun."""
    is_case = any(
        base.__name__ == "TransactionTestCase"
        for base in getattr(getattr(item, "cls", None), "__mro__", ())
    )
    marked = item.get_closest_marker("django_db") is not None
    return "django_db_blocker" in item.fixturenames and (is_case or marked)


def _is_shared(item: Any, name: str) -> bool:
    if name in getattr(getattr(item, "callspec", None), "params", ()):
        return False
    found = item._fixtureinfo.name2fixturedefs.get(name)
    return bool(found[-1].scope == "session" if found else name == "django_db_setup")


def _sockets() -> set[int]:
    found = set()
    for fd in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(fd).st_mode):
                found.add(fd)
    return found


class DjangoDatabase:
    """The pytest plugin that keeps a migrated database on a server from one job to the next."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._keeps = False

    def configure(self, session: Any, job: Message, fresh: bool) -> None:
        option = session.config.option
        if hasattr(option, "reuse_db") and hasattr(option, "create_db"):
            # Without migrations the tables follow the models, which any patch may change.
            anew = fresh or getattr(option, "nomigrations", False) or _project_fills_it(session)
            self._keeps = option.reuse_db = not anew
            option.create_db = not (self._keeps and job["database_is_ready"])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        ours = fixturedef.argname == "django_db_setup"
        if ours:
            self._link.send(wire.DATABASE, False)
        outcome = yield
        if ours and self._keeps and not outcome.excinfo:
            self._link.send(wire.DATABASE, True)


def _project_fills_it(session: Any) -> bool:
    """Rows that a fixture commits would be there twice in a database that was kept."""
    return any(
        each.scope != "function"
        and not str(each.func.__module__).startswith("pytest_django")
        and not _DATABASE_FIXTURES.isdisjoint((each.argname, *each.argnames))
        for definitions in session._fixturemanager._arg2fixturedefs.values()
        for each in definitions
    )

"""Sets up costly session fixtures and databases once for many jobs, where that is sound."""

from __future__ import annotations

import stat
from contextlib import suppress
from typing import Any, Collection

import pytest

from . import pytest_compat, wire
from .fork_server import SupervisorLink
from .originals import monotonic, os
from .pytest_reports import HookWrapper

_COSTLY_SECONDS = 0.1
_DATABASE_FIXTURES = frozenset({"django_db_setup", "django_db_blocker"})


class FixtureTimer:
    """The pytest plugin that times the session's fixtures."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> HookWrapper:
        began = monotonic()
        yield
        if fixturedef.scope == "session":
            self._seconds[fixturedef.argname] = monotonic() - began

    def costly(self) -> dict[str, float]:
        """Return the setup time of each costly fixture, by name."""
        return {name: s for name, s in self._seconds.items() if s >= _COSTLY_SECONDS}


def set_up_shared(session: Any, tests: Collection[str], costly: Collection[str]) -> bool:
    """Set up the session fixtures of those tests that need a costly one, for forks to inherit.

    Return False if that opened a socket, which forks cannot share. A fixture's error propagates.
    """
    wanted = set(tests)
    sockets = _sockets()
    for item in session.items:
        if item.nodeid not in wanted:
            continue
        names = list(getattr(item, "fixturenames", ()))
        if names and _uses_django_database(item):
            names.append("django_db_setup")  # pytest-django requests it only once the test begins.
        if not set(costly).isdisjoint(names):
            pytest_compat.set_up(session)
            for name in names:
                if _is_shared(item, name):
                    pytest_compat.set_up_fixture(item, name)
    return _sockets() == sockets


def _uses_django_database(item: Any) -> bool:
    is_case = any(
        base.__name__ == "TransactionTestCase"
        for base in getattr(getattr(item, "cls", None), "__mro__", ())
    )
    marked = item.get_closest_marker("django_db") is not None
    return "django_db_blocker" in item.fixturenames and (is_case or marked)


def _is_shared(item: Any, name: str) -> bool:
    """Return whether this fixture of the test is session-scoped and not parametrised."""
    if name in pytest_compat.item_parameters(item):
        return False
    definitions = pytest_compat.item_fixtures(item).get(name)
    if not definitions:
        return name == "django_db_setup"
    return bool(definitions[-1].scope == "session")


def _sockets() -> set[int]:
    found = set()
    for fd in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(fd).st_mode):
                found.add(fd)
    return found


class DjangoDatabase:
    """The pytest plugin that keeps a migrated database on a server from one job to the next."""

    def __init__(self, link: SupervisorLink) -> None:
        self._link = link
        self._keeps_database = False

    def configure(self, session: Any, database_is_ready: bool, is_new_process: bool) -> None:
        """Set pytest-django's options to reuse the database where that is sound."""
        option = session.config.option
        if hasattr(option, "reuse_db") and hasattr(option, "create_db"):
            # Without migrations the tables follow the models, which any patch may change.
            follows_models = getattr(option, "nomigrations", False)
            must_recreate = is_new_process or follows_models or _has_data_fixture(session)
            self._keeps_database = option.reuse_db = not must_recreate
            option.create_db = not (self._keeps_database and database_is_ready)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> HookWrapper:
        is_database = fixturedef.argname == "django_db_setup"
        if is_database:
            self._link.send(wire.DATABASE_KEPT, False)
        outcome = yield
        if is_database and self._keeps_database and not outcome.excinfo:
            self._link.send(wire.DATABASE_KEPT, True)


def _has_data_fixture(session: Any) -> bool:
    """Return whether a fixture may commit rows, which a kept database would then hold twice."""
    return any(
        fixture.scope != "function"
        and not str(fixture.func.__module__).startswith("pytest_django")
        and not _DATABASE_FIXTURES.isdisjoint((fixture.argname, *fixture.argnames))
        for fixture in pytest_compat.all_fixtures(session)
    )

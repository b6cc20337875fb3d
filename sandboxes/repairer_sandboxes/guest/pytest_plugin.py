"""The pytest plugin that handles a request: options, collection and the session."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any, Callable, Generator

import _pytest.config
import pytest
from _pytest.assertion import rewrite

from . import fixtures, fork_reuse, fork_server, wire
from .child_coverage import ChildCoverage
from .originals import gettrace, os, settrace
from .paths import Repository
from .pytest_execution import Running, Selector, wanted_names
from .pytest_reports import STARTUP, Reporter, Wrapper
from .tracing import best_coverage
from .warm import WarmServer
from .wire import Message

_OVERRIDES: dict[str, object] = {
    # Every test must run and report.
    "maxfail": 0,
    "continue_on_collection_errors": True,
    "collectonly": False,
    "lf": False,
    "stepwise": False,
    "stepwise_skip": False,
    "usepdb": False,
    "trace": False,
    # Here, and not in xdist's workers.
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    # Two tracers cannot share a thread, and a part of the suite misses any coverage threshold.
    "cov_source": [],
    # Messages are read by a program.
    "color": "no",
    "tbstyle": "no",
}


# The pytest plugin that switches off options which hide results or move tests elsewhere.


class Options:
    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        _override(early_config.known_args_namespace)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        _override(config.option)
        if getattr(config.option, "randomly_seed", None) == "default":
            config.option.randomly_seed = 0  # Two runs must be comparable.
        yield


def _override(namespace: object) -> None:
    for name, value in _OVERRIDES.items():
        if hasattr(namespace, name):
            setattr(namespace, name, value)


# The pytest plugin that runs a job: it collects, picks the tests and runs them in order.


def run_pytest(setup: Message, job: Message, link: fork_server.Link, repository: Repository) -> int:
    # Rewriting the installed plugins' assertions takes seconds, and a read-only venv caches none.
    _pytest.config._iter_rewritable_modules = lambda files: ()  # type: ignore
    reporter = Reporter(link, repository, job)
    session = SessionPlugin(setup, link, repository, reporter)
    sys.argv = ["pytest", *setup["test_args"]]
    reporter.begin(STARTUP, job["startup_seconds"], collector=True)
    session.trace_imports()
    try:
        status = int(pytest.main(sys.argv[1:], plugins=[Options(), reporter, *session.plugins]))
    except BaseException as error:  # From a plugin's import, or a conftest's `sys.exit`.
        reporter.fail_to_collect(STARTUP, error)
        status = 1
    session.stop_tracing()
    if not session.began_tests:
        link.send(wire.TESTS_DONE, None)  # pytest gave up by itself, and has said why.
    return status


class SessionPlugin:
    def __init__(
        self, setup: Message, link: fork_server.Link, repository: Repository, reporter: Reporter
    ) -> None:
        self.began_tests = False
        self._setup, self._link, self._repository = setup, link, repository
        self._reporter = reporter
        self._warm = setup["mode"] == "warm"
        traced = self._warm or self._job["coverage"]
        self._coverage = best_coverage(repository) if traced else None
        self.running = Running(link, repository, reporter, self._coverage)
        self._wanted = {os.path.join(setup["root"], name) for name in self._job.get("files") or ()}
        self._names = wanted_names(self._job) if self._job.get("limit_cpu_time") else set()
        self._stopwatch, self._database = fixtures.Stopwatch(), fixtures.DjangoDatabase(link)
        self.running.tidy = setup["services"]
        self.plugins: list[object] = [self, self.running]
        self.plugins += [self._stopwatch] if self._job.get("loaded_modules") else []
        self.plugins += [self._database] if setup["services"] else []

    @property
    def _job(self) -> Message:
        return self._reporter.job

    def trace_imports(self) -> None:
        if self._coverage:
            with suppress(AttributeError):
                rewrite._rewrite_test = _untraced(rewrite._rewrite_test)
            root, scratch = self._setup["root"], self._setup["scratch"][0]
            self._coverage.children = ChildCoverage(self._repository, root, scratch)
            self._coverage.start(float("inf"))
            self._reporter.lines = self._coverage.peek

    def stop_tracing(self) -> None:
        if self._coverage:
            self._coverage.stop()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Wrapper:
        outcome = yield
        if outcome.excinfo and outcome.excinfo[0].__name__ == "ConftestImportFailure":
            self._reporter.fail_to_collect(STARTUP, outcome.excinfo[1])

    def pytest_collectstart(self, collector: Any) -> None:
        if isinstance(collector, pytest.File):
            self._reporter.begin(collector.nodeid, self._job["startup_seconds"], collector=True)

    def _ignore(self, path: object) -> bool | None:
        name = str(path)
        unwanted = self._wanted and name not in self._wanted and not os.path.isdir(name)
        return True if unwanted and not name.endswith("__init__.py") else None

    if int(pytest.__version__.partition(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self._ignore(collection_path)
    else:

        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self._ignore(path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name: str) -> list[Any] | None:
        """Making an item of every test in a large file takes longer than running one."""
        unwanted = self._names and name not in self._names and name.lower().startswith("test")
        return [] if unwanted else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        if self._warm and self._setup["prepared_tests"]:
            self._prepare(session)  # While tracing: code that a fixture ran cannot be swapped.
        self.stop_tracing()
        self.began_tests = True
        selector = Selector(session.items)
        if self._warm:
            self.running.plain_suite = fork_reuse.is_plain_suite(session) and not self.running.tidy
            fork_reuse.prepare(session.config)
            assert self._coverage
            # An attribute, since a child that let go of it would touch every function's page.
            self._server = WarmServer(
                self._link, self._repository, self._coverage, self._reporter, self.running, selector
            )
            self._server.fork_for_each_job(self._setup["preload"])
        else:
            self._report_collection(session)
        if self._setup["services"]:
            self._database.configure(session, self._job, fresh=self._setup["mode"] == "fresh")
        self.running.run(selector.choose(self._job))
        if self._job["loaded_modules"]:
            self._link.send(wire.LEARNED, self._loaded_modules(session.config))
        self._link.send(wire.TESTS_DONE, None)
        while self._warm and self._server.stay_for_next_job():
            self.running.run(selector.choose(self._job))
            self._link.send(wire.TESTS_DONE, None)
        if self._setup["mode"] != "fresh":
            fork_server.exit_now(0)
        return True

    def _prepare(self, session: Any) -> None:
        setup = self._setup
        self._reporter.begin(STARTUP, self._job["startup_seconds"], collector=True)
        with suppress(BaseException):
            if fixtures.set_up(session, setup["prepared_tests"], setup["costly_fixtures"]):
                self.running.after_last = session
                return
        self._link.decline("the session's fixtures cannot be shared")

    def _report_collection(self, session: Any) -> None:
        files = {}
        for item in session.items:
            name = item.nodeid.partition("::")[0]
            if name not in files:
                path = getattr(item, "path", None) or item.fspath
                files[name] = self._repository.relative(str(path)) or ""
        ids = [item.nodeid for item in session.items]
        doctests = {i.nodeid.partition("::")[0] for i in session.items if hasattr(i, "dtest")}
        tested = {i.nodeid.partition("::")[0] for i in session.items if not hasattr(i, "dtest")}
        sources = sorted(name for name in doctests - tested if name.endswith(".py"))
        self._link.send(wire.COLLECTED, {"ids": ids, "files": files, "doctested": sources})
        if self._coverage:
            self._link.send(wire.LEARNED, {"imported": self._coverage.take()})

    def _loaded_modules(self, config: Any) -> Message:
        standard, installed = self._repository.other_modules()
        files = (getattr(plugin, "__file__", None) for plugin in config.pluginmanager.get_plugins())
        plugins = {self._repository.relative(file) for file in files if isinstance(file, str)}
        for plugin, _ in config.pluginmanager.list_plugin_distinfo():
            file = getattr(plugin, "__file__", None)
            if isinstance(file, str) and not self._repository.relative(file):
                standard.append(plugin.__name__)
        loaded_modules = {
            "costly_fixtures": self._stopwatch.costly(),
            "pytest": pytest.__version__,
            "standard_modules": standard,
            "installed_modules": installed,
            "plugin_files": sorted(filter(None, plugins)),
        }
        return {"loaded_modules": loaded_modules}


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Rewriting assertions makes millions of calls, none of them into the repository."""

    def call(*args: Any, **kwargs: Any) -> Any:
        tracer = gettrace()
        settrace(None)
        try:
            return function(*args, **kwargs)
        finally:
            settrace(tracer)

    return call

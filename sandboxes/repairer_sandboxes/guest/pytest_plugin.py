"""Runs pytest for a job: its options, the collection, and the loop that replaces pytest's own."""

from __future__ import annotations

import importlib
import sys
import threading
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Callable

import pytest

from . import fixtures, pytest_compat, system, wire
from .bytecode import BytecodeCache
from .failures import describe_syntax_error
from .fork_reuse import ForkReuse
from .fork_server import ForkServer, SupervisorLink, exit_now
from .hot_swap import CannotSwap, SwapPlanner, Swaps
from .originals import gettrace, os, settrace
from .paths import Repository
from .pytest_execution import CollectedTests, DirectTest, ExecutionPlugin
from .pytest_reports import HookWrapper, Reporter
from .requests import STARTUP, Mode, TestRequest
from .tracing import ChildCoverage, Coverage, make_coverage
from .wire import Job, JsonObject, WorkerConfig

_OPTION_OVERRIDES: dict[str, object] = {
    # Every test must run and report.
    "maxfail": 0,
    "continue_on_collection_errors": True,
    "collectonly": False,
    "lf": False,
    "stepwise": False,
    "stepwise_skip": False,
    "usepdb": False,
    "trace": False,
    # The tests must run in this process, not in xdist's workers.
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


def run_pytest(
    config: WorkerConfig,
    job: Job[TestRequest],
    link: SupervisorLink,
    repository: Repository,
    bytecode: BytecodeCache,
) -> int:
    """Run pytest in this process, and return its exit status."""
    pytest_compat.skip_plugin_rewriting()
    pytest_compat.cache_assertion_rewriting(bytecode)
    reporter = Reporter(link, repository, job)
    session = SessionPlugin(config, link, repository, reporter, bytecode)
    plugins = [reporter, *session.plugins]
    overrides = dict(_OPTION_OVERRIDES)
    if job.request.record_mismatches:
        from .mismatches import MismatchRecorder  # Few runs need it.

        plugins.append(MismatchRecorder(link, repository, reporter))
        overrides["doctest_continue_on_failure"] = True
    if job.request.update_snapshots:
        from .snapshots import UPDATE_OPTIONS, SnapshotWatcher

        plugins.append(SnapshotWatcher(link, repository))
        overrides.update(UPDATE_OPTIONS)
    if job.request.record_warnings:
        from .warning_texts import WarningsPlugin

        plugins.append(WarningsPlugin(link))
    plugins.insert(0, OptionsPlugin(overrides))
    sys.argv = ["pytest", *config.project.test_args]
    reporter.begin(STARTUP, job.request.startup_seconds, collector=True)
    session.trace_imports()
    try:
        status = int(pytest.main(sys.argv[1:], plugins=plugins))
    except BaseException as error:  # From a plugin's import, or a conftest's `sys.exit`.
        reporter.fail_to_collect(STARTUP, error)
        status = 1
    session.stop_tracing()
    if not session.began_tests:
        link.send(wire.TESTS_DONE, None)  # pytest stopped by itself, and has printed why.
    return status


class OptionsPlugin:
    """The pytest plugin that overrides options, such as those which hide results."""

    def __init__(self, overrides: dict[str, object]) -> None:
        self._overrides = overrides

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> HookWrapper:
        self._override(early_config.known_args_namespace)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> HookWrapper:
        self._override(config.option)
        if getattr(config.option, "randomly_seed", None) == "default":
            config.option.randomly_seed = 0  # Two runs must be comparable.
        yield

    def _override(self, namespace: object) -> None:
        for name, value in self._overrides.items():
            if hasattr(namespace, name):
                setattr(namespace, name, value)


class SessionPlugin:
    """The pytest plugin that limits the collection to what a job needs, and then runs the job."""

    def __init__(
        self,
        config: WorkerConfig,
        link: SupervisorLink,
        repository: Repository,
        reporter: Reporter,
        bytecode: BytecodeCache,
    ) -> None:
        self.began_tests = False
        self._bytecode = bytecode
        self._config = config
        self._link = link
        self._repository = repository
        self._reporter = reporter
        request = reporter.job.request
        # A collected fork must know which code has run before it swaps any.
        is_traced = config.mode is Mode.COLLECTED_FORK or request.coverage
        self._coverage = make_coverage(repository) if is_traced else None
        self._wanted_files = {os.path.join(config.root, name) for name in request.files}
        self._wanted_directories = {str(d) for f in self._wanted_files for d in PurePath(f).parents}
        self._wanted_names = _selected_names(request) if request.limit_cpu_time else set()
        self._test_files: set[str] = set()  # Before any test is deselected.
        self._server: _CollectedForkServer | None = None
        services = config.project.services
        self._execution = ExecutionPlugin(link, repository, reporter, self._coverage, services)
        self._fixture_timer = fixtures.FixtureTimer()
        self._database = fixtures.DjangoDatabase(link)
        self.plugins: list[object] = [self, self._execution]
        if request.loaded_modules:
            self.plugins.append(self._fixture_timer)
        if services:
            self.plugins.append(self._database)

    @property
    def _request(self) -> TestRequest:
        return self._reporter.job.request

    def trace_imports(self) -> None:
        if self._coverage:
            # Rewriting assertions makes millions of calls, none of them into the repository.
            pytest_compat.wrap_assertion_rewriting(_untraced)
            config = self._config
            self._coverage.children = ChildCoverage(self._repository, config.root, config.scratch)
            self._coverage.start(max_idle_events=float("inf"))
            self._reporter.covered_lines = self._coverage.peek

    def stop_tracing(self) -> None:
        if self._coverage:
            self._coverage.stop()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> HookWrapper:
        outcome = yield
        if outcome.excinfo and pytest_compat.is_import_failure(outcome.excinfo[1]):
            self._reporter.fail_to_collect(STARTUP, outcome.excinfo[1])

    def pytest_internalerror(self, excinfo: Any) -> None:
        """Report an early error in one of the project's own hooks, which a patch may repair."""
        paths = (str(entry.path) for entry in excinfo.traceback)
        if not self.began_tests and any(map(self._repository.relative, paths)):
            self._reporter.fail_to_collect(STARTUP, excinfo.value)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> HookWrapper:
        with pytest_compat.without_formatted_tracebacks():  # The reports have our own.
            yield

    def pytest_collectstart(self, collector: Any) -> None:
        if isinstance(collector, pytest.File):
            self._reporter.begin(collector.nodeid, self._request.startup_seconds, collector=True)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self._test_files.add(report.nodeid.partition("::")[0])

    def pytest_itemcollected(self, item: Any) -> None:
        self._test_files.add(item.nodeid.partition("::")[0])

    # Last, so that a directory which pytest ignores is never searched for a conftest file.
    if pytest_compat.PYTEST_MAJOR >= 7:

        @pytest.hookimpl(trylast=True)
        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self._is_unwanted(str(collection_path)) or None  # None lets pytest decide.
    else:

        @pytest.hookimpl(trylast=True)
        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self._is_unwanted(str(path)) or None

    def _is_unwanted(self, path: str) -> bool:
        if not self._wanted_files or path in self._wanted_files:
            return False
        if os.path.isdir(path):  # pytest takes long to walk a large tree.
            return path not in self._wanted_directories and not _holds_conftest(path)
        return not path.endswith("__init__.py")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name: str) -> list[Any] | None:
        """Skip unselected tests: collecting all of a large file takes longer than running one."""
        wanted = self._wanted_names
        if wanted and name not in wanted and name.lower().startswith("test"):
            return []
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        """Run the job. A collected fork's server stays in here, and each fork runs the rest."""
        mode, project = self._config.mode, self._config.project
        if mode is Mode.COLLECTED_FORK and project.prepared_tests:
            self._share_fixtures(session)  # While tracing: code that they run cannot be swapped.
        self.stop_tracing()
        self.began_tests = True
        tests = CollectedTests(session.items)
        is_new_process = mode is Mode.NEW_PROCESS
        if mode is Mode.COLLECTED_FORK:
            assert self._coverage
            self._execution.prepare_direct_calls(session)
            # An attribute, because a fork that freed it would touch every function's page.
            self._server = _CollectedForkServer(
                self._link, self._repository, self._coverage, self._reporter, self._execution, tests
            )
            self._server.fork_for_each_job(project.preload)
        else:
            self._report_collection(session)
        if project.services:
            self._database.configure(session, self._reporter.job.database_is_ready, is_new_process)
        self._run_job(session, tests)
        while self._server and self._server.reuse_for_next_job():
            self._run_job(session, tests)
        if not is_new_process:
            exit_now(0, flush=self._request.detail)  # Otherwise nobody reads the output.
        return True

    def _run_job(self, session: Any, tests: CollectedTests) -> None:
        request = self._request
        self._execution.run(request, tests.select(request))
        if request.loaded_modules:
            self._link.send(wire.FINDINGS, {"loaded_modules": self._loaded_modules(session.config)})
        if request.report_bytecode:
            self._link.send(wire.FINDINGS, {"bytecode": self._bytecode.used()})
        self._link.send(wire.TESTS_DONE, None)

    def _share_fixtures(self, session: Any) -> None:
        project = self._config.project
        self._reporter.begin(STARTUP, self._request.startup_seconds, collector=True)
        with suppress(BaseException):
            if fixtures.set_up_shared(session, project.prepared_tests, project.costly_fixtures):
                self._execution.shared_session = session
                return
        self._link.decline("the session's fixtures cannot be shared")

    def _report_collection(self, session: Any) -> None:
        """Send the fields of the host's `Collection`, and the lines that the imports ran."""
        path_by_file = {}
        with_doctests, with_tests = set(), set()
        for item in session.items:
            file = item.nodeid.partition("::")[0]
            if file not in path_by_file:
                path_by_file[file] = self._repository.relative(pytest_compat.item_path(item)) or ""
            if hasattr(item, "dtest"):
                with_doctests.add(file)
            else:
                with_tests.add(file)
        collection = {
            "ids": [item.nodeid for item in session.items],
            "files": path_by_file,
            "doctested": sorted(f for f in with_doctests - with_tests if f.endswith(".py")),
            "excluded": sorted(self._test_files - path_by_file.keys()),
        }
        self._link.send(wire.COLLECTED, collection)
        if self._coverage:
            self._link.send(wire.FINDINGS, {"imported": self._coverage.take()})

    def _loaded_modules(self, config: Any) -> JsonObject:
        """Return the fields of the host's `LoadedModules`."""
        standard, installed = self._repository.other_modules()
        files = (getattr(plugin, "__file__", None) for plugin in config.pluginmanager.get_plugins())
        plugins = {self._repository.relative(file) for file in files if isinstance(file, str)}
        for plugin, _ in config.pluginmanager.list_plugin_distinfo():
            file = getattr(plugin, "__file__", None)
            if isinstance(file, str) and not self._repository.relative(file):
                standard.append(plugin.__name__)
        return {
            "costly_fixtures": self._fixture_timer.costly(),
            "pytest": pytest.__version__,
            "standard_modules": standard,
            "installed_modules": installed,
            "plugin_files": sorted(filter(None, plugins)),
        }


class _CollectedForkServer:
    """A fork server that has collected the tests. Each fork swaps in its patch's code."""

    def __init__(
        self,
        link: SupervisorLink,
        repository: Repository,
        coverage: Coverage,
        reporter: Reporter,
        execution: ExecutionPlugin,
        tests: CollectedTests,
    ) -> None:
        children = coverage.children
        assert children
        coverage.children = None
        ran_in_children = children.peek()
        children.close()
        if threading.active_count() > 1 or not system.reap_children(0) or children.any_alive:
            link.decline("collecting the tests starts threads or processes")
        self._link = link
        self._repository = repository
        self._reporter = reporter
        self._execution = execution
        self._tests = tests
        self._planner = SwapPlanner(repository, coverage.called, coverage.take(), ran_in_children)
        self._swaps: Swaps = []
        self._reuse = ForkReuse(link, repository)

    def fork_for_each_job(self, preload: tuple[str, ...]) -> None:
        """Serve for ever. Return only in each fork, with its job set and its patch in place."""
        for name in preload:
            with suppress(Exception):
                importlib.import_module(name)
        sys.dont_write_bytecode = True
        self._reporter.job = ForkServer(self._link).fork_for_each_job(self._prepare)
        self._swap_code()

    def reuse_for_next_job(self) -> bool:
        """Try to reuse a fork whose job is done. Return whether it has a new job and patch."""
        if self._reporter.outcome != "failed":
            return False
        if not self._reuse.reset(self._reporter.job, undo_patch=self._swap_code):
            return False
        while True:
            job = self._reporter.job = self._reuse.next_job()
            if self._plan_swaps(job.request):
                self._swap_code()
                return True

    def _prepare(self, job: Job[TestRequest]) -> bool:
        if job.expected_failure is not None:
            self._reuse.prepare(job.request, lambda: self._repeatable_test(job.request))
        return self._plan_swaps(job.request)

    def _repeatable_test(self, request: TestRequest) -> DirectTest | None:
        tests = self._tests.select(request)
        if self._execution.shared_session or not self._execution.can_call_directly(request, tests):
            return None
        [(_, item, _)] = tests
        return DirectTest(item, self._tests.items, self._repository)

    def _plan_swaps(self, request: TestRequest) -> bool:
        """Compile the request's edits. If that fails, tell the supervisor and return False."""
        self._swaps = []
        for edit in request.edits:
            try:
                self._swaps += self._planner.plan(edit)
            except CannotSwap as reason:
                self._link.send(wire.DECLINED, str(reason))
                return False
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                self._link.send(wire.NOT_COMPILING, describe_syntax_error(edit.path, error))
                return False
        return True

    def _swap_code(self) -> None:
        """Give the functions their planned code. A second call puts the old code back."""
        undo = [(function, function.__code__) for function, _ in self._swaps]
        for function, code in self._swaps:
            function.__code__ = code
        self._swaps = undo


def _holds_conftest(directory: str) -> bool:
    """Return whether a conftest file lies within it, whose hooks may affect any test."""
    return any("conftest.py" in names for _, _, names in os.walk(directory))


def _selected_names(request: TestRequest) -> set[str]:
    """Return the selected tests' class and function names, or none if whole files are needed."""
    selectors = request.select or ()
    if any(selector.ordinal is None for selector in selectors):
        return set()
    return {name for selector in selectors for name in selector.id.partition("[")[0].split("::")}


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a wrapper that calls the function with tracing switched off."""

    def call(*args: Any, **kwargs: Any) -> Any:
        tracer = gettrace()
        settrace(None)
        try:
            return function(*args, **kwargs)
        finally:
            settrace(tracer)

    return call

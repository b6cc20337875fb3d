"""Finds the requested tests among those collected, and runs them.

A screened test may be called directly, without pytest's hooks. They are half of what a rejection
costs, because a fork pays for each page that it touches. Only a failure found this way is final:
the host runs a test that passes again in the usual way.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from contextlib import suppress
from typing import Any, Iterator, Tuple

import pytest

from . import pytest_compat, sampling, wire
from .differential import DifferentialTester
from .failures import describe_error
from .fork_server import SupervisorLink
from .originals import os, signal, traceback
from .paths import Repository
from .pytest_reports import HookWrapper, Reporter
from .requests import STARTUP, TestRequest, TestSelector
from .tracing import Coverage, TypeObserver
from .wire import JsonObject

# Trace events without a new line, after which a test runs on untraced. Passing tests only
# weight the suspect lines, so they get few; a failing test's lines are the suspects.
_MAX_IDLE_EVENTS = {"quick": 5_000, "full": 2_000_000}
_IDLE_SECONDS = 1.0  # How long a test with a CPU time limit may sleep or wait for a core.
_DIFFERENTIAL_SECONDS = 10

_RUNTEST_HOOKS = ("protocol", "setup", "call", "makereport")
# The prefixes of the fixtures that do not work without those hooks.
_HOOK_FIXTURES = ("cap", "subtests", "pytester", "testdir", "record_")
_OUTCOME_EXCEPTIONS = (pytest.fail.Exception, pytest.skip.Exception)


SelectedTest = Tuple[str, Any, float]
"""The id to report a test under, its pytest item, and its time limit in seconds."""


class CollectedTests:
    """pytest's collected items, indexed for finding those that a request selects."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self._by_id = {item.nodeid: item for item in items}
        self._by_function: dict[str, list[Any]] = defaultdict(list)
        self._by_file: dict[str, list[Any]] = defaultdict(list)
        for item in items:
            self._by_file[item.nodeid.partition("::")[0]].append(item)
            self._by_function[item.nodeid.partition("[")[0]].append(item)

    def select(self, request: TestRequest) -> list[SelectedTest]:
        """Return the tests to run, in order and each once."""
        if request.select and len(request.select) == 1 and not request.skip:
            # The usual request of a fork, which pays for each page that the general case touches.
            test_id, ordinal, seconds = request.select[0]
            if ordinal is not None and test_id in self._by_id:
                return [(test_id, self._by_id[test_id], seconds)]
        if request.select is None:
            tests = [(item.nodeid, item, request.test_seconds) for item in self.items]
        else:
            tests = [test for selector in request.select for test in self._find(selector)]
        skipped = {id(item) for selector in request.skip for _, item, _ in self._find(selector)}
        unique = {id(test[1]): test for test in tests if id(test[1]) not in skipped}
        return list(unique.values())

    def _find(self, selector: TestSelector) -> Iterator[SelectedTest]:
        name, ordinal, seconds = selector
        if ordinal is None:
            for item in self._items_under(name):
                yield (item.nodeid, item, seconds)
        elif name in self._by_id:
            yield (name, self._by_id[name], seconds)
        elif "[" not in name:  # A function stands for all of its cases.
            for item in self._by_function.get(name, ()):
                yield (item.nodeid, item, seconds)
        else:  # The id changes from run to run: its parameters hold a time or an address.
            cases = self._by_function.get(name.partition("[")[0], [])
            if ordinal < len(cases):
                yield (name, cases[ordinal], seconds)

    def _items_under(self, path: str) -> list[Any]:
        """Return the items in a file or directory, or all of them for STARTUP."""
        if path in self._by_file:
            return self._by_file[path]
        prefix = "" if path == STARTUP else f"{path}/"
        files = [file for file in self._by_file if file.startswith(prefix)]
        return [item for file in files for item in self._by_file[file]]


class ExecutionPlugin:
    """The pytest plugin that runs the selected tests, with the tracers that a request asks for."""

    def __init__(
        self,
        link: SupervisorLink,
        repository: Repository,
        reporter: Reporter,
        coverage: Coverage | None,
        uses_services: bool,
    ) -> None:
        self.shared_session: Any = None  # The session, if its fixtures are to outlive the tests.
        self._link = link
        self._repository = repository
        self._reporter = reporter
        self._coverage = coverage
        self._is_traced = True  # Whether the current test is, if there is coverage.
        self._uses_services = uses_services
        self._allows_direct_calls = False
        self._observer: TypeObserver | None = None
        self._differential: DifferentialTester | None = None
        if probe := reporter.job.request.probe:  # Now, so that it sees what the imports read.
            self._differential = DifferentialTester(repository, probe)

    def prepare_direct_calls(self, session: Any) -> None:
        """Allow direct calls if the suite permits them. Call this once, before the forks."""
        self._allows_direct_calls = _has_only_builtin_hooks(session) and not self._uses_services
        if capture := session.config.pluginmanager.getplugin("capturemanager"):
            capture.resume_global_capture()  # The hooks do no harm by doing this again.

    def can_call_directly(self, request: TestRequest, tests: list[SelectedTest]) -> bool:
        """Return whether the request screens a single test that needs none of pytest's hooks."""
        if not (request.screen and self._allows_direct_calls and len(tests) == 1):
            return False
        # Marks do not matter: one that skips a test or expects a failure cannot make it pass.
        [(_, item, _)] = tests
        return pytest_compat.is_function_item(item) and not any(
            name.startswith(_HOOK_FIXTURES) for name in item.fixturenames
        )

    def run(self, request: TestRequest, tests: list[SelectedTest]) -> None:
        """Run the tests in order, and send their reports and the tracers' findings."""
        if not request.coverage:
            self._coverage = None
        self._reporter.covered_lines = self._coverage.take if self._coverage else dict
        self._observer = TypeObserver(self._repository) if request.observe else None
        self._run_tests(request, tests)
        if self._observer:
            self._link.send(wire.FINDINGS, {"observations": self._observer.findings()})
        if self._differential:
            self._reporter.begin("(probes)", _DIFFERENTIAL_SECONDS)
            # What a probe sent to a service could be neither blocked nor undone.
            behaviour = self._differential.findings(may_probe=not self._uses_services)
            self._link.send(wire.FINDINGS, {"behaviour": behaviour})

    def _run_tests(self, request: TestRequest, tests: list[SelectedTest]) -> None:
        reporter = self._reporter
        is_direct = self.can_call_directly(request, tests)
        is_sampled = request.coverage == "quick" and len(tests) >= sampling.MIN_TESTS
        samples: dict[str, sampling.CaseSample] = defaultdict(sampling.CaseSample)
        for index, (test_id, item, seconds) in enumerate(tests):
            if request.limit_cpu_time:
                signal.setitimer(signal.ITIMER_VIRTUAL, seconds)  # Its signal kills the process.
                seconds += _IDLE_SECONDS
            reporter.begin(test_id, seconds)
            sample = samples[test_id.partition("[")[0]] if is_sampled else None
            self._is_traced = not sample or sample.includes_next
            if sample and not self._is_traced:
                reporter.borrow_lines(sample.latest_lines)
            if is_direct:
                self._run_directly(item)
            else:
                following = tests[index + 1][1] if index + 1 < len(tests) else self.shared_session
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            report = reporter.finish()
            if sample:
                sample.add(report["lines"] if self._is_traced else None, reporter.failed)
            if index < request.fail_fast_count and reporter.outcome != "passed":
                if self._uses_services:  # The fixtures may hold something outside the sandbox.
                    with suppress(Exception):
                        pytest_compat.tear_down(item.session)
                break

    def _run_directly(self, item: Any) -> None:
        error = _call_directly(item)
        if error is None:
            self._reporter.succeed()
        elif _is_from_project(error, self._repository):
            self._reporter.fail(error)
        else:
            self._link.decline("the test needs pytest's hooks")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> HookWrapper:
        request = self._reporter.job.request
        if not request.detail:
            pytest_compat.skip_comparison_explanations()
        if self._coverage and self._is_traced:
            self._coverage.start(_MAX_IDLE_EVENTS[request.coverage])
        if self._observer:
            self._observer.start()
        if self._differential:
            self._differential.start(item.nodeid, pytest_compat.item_path(item))
        yield
        for tracer in (self._coverage, self._observer, self._differential):
            if tracer:
                tracer.stop()

    pytest_runtest_setup = pytest_runtest_call


class DirectTest:
    """A test that can be called directly, as a `fork_reuse.RepeatableTest`."""

    def __init__(self, item: Any, all_items: list[Any], repository: Repository) -> None:
        self._item = item
        self._all_items = all_items
        self._repository = repository
        self._attributes = dict(vars(item))

    def state_roots(self) -> list[object]:
        """Return the project's modules but for other test files, and what pytest keeps for it."""
        item = self._item
        parents = {other.parent for other in self._all_items}
        other_files = {id(getattr(parent, "module", None)) for parent in parents}
        other_files.discard(id(item.module))
        modules = self._repository.modules().values()
        roots = [module for module in modules if id(module) not in other_files]
        roots += pytest_compat.item_parameters(item).values()
        roots += pytest_compat.cached_test_objects(item)
        roots += [(m.args, m.kwargs) for m in item.iter_markers() if m.name != "parametrize"]
        for definitions in pytest_compat.item_fixtures(item).values():
            for definition in definitions:
                if not pytest_compat.is_pytest_module(definition.func.__module__):
                    roots.append(definition.func)
        return roots

    def run(self) -> JsonObject | None:
        error = _call_directly(self._item)
        return None if error is None else describe_error(error, self._repository, detail=False)

    def reset(self) -> None:
        with warnings.catch_warnings(record=True):  # As pytest's hooks would.
            pytest_compat.tear_down(self._item.session)
        vars(self._item).clear()
        vars(self._item).update(self._attributes)
        pytest_compat.forget_fixture_values(self._item)


def _has_only_builtin_hooks(session: Any) -> bool:
    """Return whether no plugin and no logging option takes part in running a test."""
    config = session.config
    for name in _RUNTEST_HOOKS:
        for implementation in getattr(config.hook, f"pytest_runtest_{name}").get_hookimpls():
            module = str(implementation.function.__module__)
            is_ours = module.partition(".")[0] == __package__
            if not is_ours and not pytest_compat.is_pytest_module(module):
                return False
    sets_log_level = config.pluginmanager.has_plugin("logging") and any(
        config.getini(name) or config.getoption(name) for name in ("log_level", "log_cli_level")
    )
    return not sets_log_level and pytest_compat.can_set_up_directly(session)


def _call_directly(item: Any) -> BaseException | None:
    """Set up and call a test, and return what it raised. Tear nothing down."""
    os.environ["PYTEST_CURRENT_TEST"] = f"{item.nodeid} (call)"
    try:
        with pytest_compat.warning_filters(item):
            pytest_compat.set_up(item)
            item.runtest()
    except BaseException as error:
        return error
    return pytest_compat.unittest_error(item)


def _is_from_project(error: BaseException, repository: Repository) -> bool:
    """Return False for an error that the missing hooks may have caused."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not any(map(repository.relative, files)):
        return False
    return not pytest_compat.is_pytest_file(files[-1]) or isinstance(error, _OUTCOME_EXCEPTIONS)

"""The pytest plugin that turns each test's phases into one report."""

from __future__ import annotations

from types import FrameType
from typing import Any, Callable, Generator

import pytest

from . import pytest_compat, wire
from .failures import clip, describe_error, describe_frames, safe_repr
from .fork_server import SupervisorLink
from .originals import monotonic, signal, traceback
from .paths import Repository
from .requests import STARTUP, TestRequest
from .system import count_connections, read_network_counters
from .wire import TIMEOUT_SIGNAL, Job, JsonObject

HookWrapper = Generator[None, Any, None]

_OUTPUT_CHARS = 1500
# Once a test has hung, another that is found in the same function is stopped early. The first few
# get longer, since they may only be slow.
_SAME_HANG_SECONDS = (5.0,) * 6 + (2.0,)


class TimedOut(BaseException):
    """Raised in a test that is out of time. It is no Exception, so the test cannot catch it."""


class Reporter:
    """The pytest plugin that builds the current test's `TestReport` and sends it."""

    def __init__(self, link: SupervisorLink, repository: Repository, job: Job[TestRequest]) -> None:
        self.job = job  # The current one. A fork replaces it with its own.
        self.covered_lines: Callable[[], dict[str, str]] = dict  # Returns the current test's.
        self._report: JsonObject = {}
        self._link, self._repository = link, repository
        self._began = self._limit = 0.0
        self._error: BaseException | None = None
        self._hidden_errors: list[BaseException] = []  # Those that pytest gets only as text.
        self._compared: list[str] | None = None
        self._network_counters = b""  # When the current test began.
        self._hung_in: set[tuple[str, str]] = set()  # Functions, by path and name.
        self._hangs = 0
        signal.signal(TIMEOUT_SIGNAL, self._on_timeout)

    def begin(self, name: str, limit: float, collector: bool = False) -> None:
        """Start the report of a test or a collector, and tell the supervisor its time limit."""
        self._report = {"id": name, "outcome": "skipped", "collector": collector}
        self._began, self._limit = monotonic(), limit
        self._error = self._compared = None
        if self.job.request.detail:
            self._network_counters = read_network_counters()
            # An earlier test may have reset every handler.
            signal.signal(TIMEOUT_SIGNAL, self._on_timeout)
        deadlines = [limit]
        if self._hung_in:
            early = _SAME_HANG_SECONDS[min(self._hangs, len(_SAME_HANG_SECONDS)) - 1]
            deadlines = [early, limit] if early < limit else [limit]
        started = {"id": name, "deadlines": deadlines, "collector": collector}
        self._link.send(wire.TEST_STARTED, started)

    def borrow_lines(self, lines: dict[str, str]) -> None:
        """Report the current test, which is not traced, with the lines of a similar one."""
        self._report.update(lines=lines, has_borrowed_lines=True)

    def finish(self) -> JsonObject:
        """Send the report, and return it."""
        report = self._completed()
        self._link.send(wire.REPORT, report)
        self._error = None
        return report

    @property
    def current_id(self) -> str:
        return str(self._report.get("id"))

    @property
    def outcome(self) -> str | None:
        return self._report.get("outcome")

    @property
    def failed(self) -> bool:
        return "failure" in self._report

    def succeed(self) -> None:
        if not self.failed:
            self._report["outcome"] = "passed"

    def fail(self, error: BaseException | None, text: object = "") -> None:
        """Record a failure, unless a subtest or an earlier phase has already failed."""
        if self.failed:
            return
        if error is None:
            failure: JsonObject = {"kind": "Failed", "message": clip(str(text), 2000)}
        else:
            failure = describe_error(error, self._repository, self.job.request.detail)
        if self._compared and isinstance(error, AssertionError):
            failure["compared"] = self._compared
        self._report.update(outcome="failed", failure=failure)

    def fail_to_collect(self, name: str, error: BaseException) -> None:
        """Send the report of a file that cannot be collected, or of a failure at startup."""
        if not self.failed:
            self._report = {"id": name if name not in ("", ".") else STARTUP, "collector": True}
        # pytest wraps an import's failure in an error of its own.
        while pytest_compat.is_pytest_module(type(error).__module__) and error.__cause__:
            error = error.__cause__
        self.fail(error)
        self.finish()
        self._report = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        if call.when == "collect" and not report.skipped:  # It is called for unittest's skips too.
            self.fail_to_collect(node.nodeid, call.excinfo.value)

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        if self.job.request.detail:
            self._compared = [safe_repr(left, full=True), op, safe_repr(right, full=True)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        case: Any = getattr(item, "instance", None)
        if hasattr(type(case), "addOnException"):  # It is a test case of testtools.
            case.addOnException(lambda info: self._hidden_errors.append(_as_in_unittest(info[1])))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> HookWrapper:
        pytest_compat.skip_traceback_formatting(item)
        yield
        self._error = [*self._hidden_errors, call.excinfo.value][0] if call.excinfo else None
        self._hidden_errors.clear()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            first = not self.failed
            self.fail(self._error, report.longrepr)
            if first and self._error and pytest_compat.is_doctest_error(self._error):
                error = getattr(self._error, "failures", [self._error])[0]
                self._report["failure"].update(_describe_doctest(error, self._repository))
            if first and self.job.request.detail:
                self._add_detail(report)
        elif self.failed:
            return
        elif hasattr(report, "context"):  # A subtest.
            if report.skipped:
                self._report["skipped_subtests"] = self._report.get("skipped_subtests", 0) + 1
        elif hasattr(report, "wasxfail"):
            self._report["outcome"] = "xfailed"
        elif report.when == "call" and report.passed:
            self.succeed()

    def _add_detail(self, report: Any) -> None:
        failure = self._report["failure"]
        printed = "".join(text[-_OUTPUT_CHARS:] for _, text in report.sections)
        failure["output"] = printed[-_OUTPUT_CHARS:]
        before, now = map(count_connections, (self._network_counters, read_network_counters()))
        # A test that reached its own server may have been refused while that was starting.
        if now.failed > before.failed and now.accepted == before.accepted:
            failure["connection_failed"] = True
        if failure["kind"] == "FixtureLookupError":
            failure["message"] = f"fixture {getattr(self._error, 'argname', '')!r} not found"

    def _completed(self) -> JsonObject:
        return {"seconds": monotonic() - self._began, "lines": self._lines(), **self._report}

    def _lines(self) -> dict[str, str]:
        is_borrowed = self._report.get("has_borrowed_lines")
        return self._report["lines"] if is_borrowed else self.covered_lines()

    def _on_timeout(self, number: int, frame: FrameType | None) -> None:
        """Stop the test if its time is up, or if it is in a function that has hung before."""
        stack = reversed(list(traceback.walk_stack(frame)))
        frames = describe_frames(stack, self._repository, detail=True)
        places = {(entry["path"], entry["function"]) for entry in frames[1:]}
        seconds = monotonic() - self._began
        if seconds < self._limit * 0.99 and places.isdisjoint(self._hung_in):
            return
        self._hung_in |= places
        self._hangs += 1
        message = f"still running after {seconds:.1f} s"
        failure = {"kind": "Timeout", "message": message, "frames": frames}
        self._report.update(outcome="timeout", failure=failure, lines=self._lines())
        self._link.send(wire.TIMEOUT_REPORT, self._completed())
        raise TimedOut(message)


def _as_in_unittest(error: BaseException) -> BaseException:
    """Return a failed assertion as a plain AssertionError, since the host goes by that name."""
    if isinstance(error, AssertionError):
        return AssertionError(str(error)).with_traceback(error.__traceback__)
    return error


def _describe_doctest(error: Any, repository: Repository) -> JsonObject:
    example = error.example
    path = repository.relative(error.test.filename or "")
    line = (error.test.lineno or 0) + example.lineno + 1
    source = example.source.strip()
    frames = []
    if path:
        frames.append({"path": path, "line": line, "function": "<doctest>", "source": source})
    if hasattr(error, "exc_info"):
        failure = describe_error(error.exc_info[1], repository, detail=True)
        return {**failure, "frames": frames + failure["frames"]}
    got, want = clip(error.got.strip(), 1000), clip(example.want.strip(), 1000)
    message = f">>> {source}\nExpected:\n{want}\nGot:\n{got}"
    return {
        "kind": "DocTestFailure",
        "message": message,
        "frames": frames,
        "compared": [got, "==", want],
    }

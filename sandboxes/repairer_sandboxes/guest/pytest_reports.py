"""The pytest plugin that turns each test's phases into one report."""

from __future__ import annotations

from types import FrameType
from typing import Any, Callable, Generator

import pytest

from . import wire
from .failures import clip, describe_error, describe_frames, safe_repr
from .fork_server import Link
from .job_monitor import TIMEOUT_SIGNAL
from .originals import monotonic, signal, traceback
from .paths import Repository
from .wire import Message

Wrapper = Generator[None, Any, None]

STARTUP = "(startup)"
_OUTPUT_CHARS = 1500
# Once one test has hung, another that is found in the same function is not waited for.
_SAME_HANG_SECONDS = 2.0


class TimedOut(BaseException):
    """Not an Exception, so that the code under test lets it through."""


class Reporter:
    def __init__(self, link: Link, repository: Repository, job: Message) -> None:
        self.job = job
        self.report: Message = {}
        self.lines: Callable[[], dict[str, str]] = (
            dict  # Gives the lines covered since it was last called.
        )
        self._link, self._repository = link, repository
        self._began = self._limit = 0.0
        self._error: BaseException | None = None
        self._compared: list[str] | None = None
        self._hung_in: set[tuple[str, str]] = set()
        signal.signal(TIMEOUT_SIGNAL, self._on_timeout)

    def begin(self, name: str, limit: float, collector: bool = False) -> None:
        self.report = {"id": name, "outcome": "skipped", "collector": collector}
        self._began, self._limit = monotonic(), limit
        self._error = self._compared = None
        if self.job["detail"]:  # An earlier test may have reset every handler.
            signal.signal(TIMEOUT_SIGNAL, self._on_timeout)
        early = self._hung_in and limit > _SAME_HANG_SECONDS
        alarms = [_SAME_HANG_SECONDS, limit] if early else [limit]
        self._link.send(wire.STARTED, {"id": name, "alarms": alarms, "collector": collector})

    def finish(self) -> None:
        self._link.send(wire.REPORT, self._completed())
        self._error = None

    @property
    def failed(self) -> bool:
        return "failure" in self.report

    def succeed(self) -> None:
        if not self.failed:
            self.report["outcome"] = "passed"

    def fail(self, error: BaseException | None, text: object = "") -> None:
        """The first failure wins, be it of a subtest, the set-up or the tear-down."""
        if self.failed:
            return
        if error is None:
            failure: Message = {"kind": "Failed", "message": clip(str(text), 2000)}
        else:
            failure = describe_error(error, self._repository, self.job["detail"])
        if self._compared and isinstance(error, AssertionError):
            failure["compared"] = self._compared
        self.report.update(outcome="failed", failure=failure)

    def fail_to_collect(self, name: str, error: BaseException) -> None:
        if not self.failed:
            self.report = {"id": name if name not in ("", ".") else STARTUP, "collector": True}
        # pytest wraps an import's failure in an error of its own.
        while type(error).__module__.startswith("_pytest") and error.__cause__:
            error = error.__cause__
        self.fail(error)
        self.finish()
        self.report = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if call.when == "collect":
            self.fail_to_collect(node.nodeid, call.excinfo.value)

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        if self.job["detail"]:
            self._compared = [safe_repr(left, full=True), op, safe_repr(right, full=True)]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Wrapper:
        # pytest's own traceback takes longer than most tests, and nobody reads it.
        item.repr_failure = item._repr_failure_py = lambda *args, **kwargs: "failed"
        yield
        self._error = call.excinfo.value if call.excinfo else None

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            first = not self.failed
            self.fail(self._error, report.longrepr)
            if first and self._error and _is_doctest(self._error):
                error = getattr(self._error, "failures", [self._error])[0]
                self.report["failure"].update(_describe_doctest(error, self._repository))
            if first and self.job["detail"]:
                self._add_detail(report)
        elif self.failed:
            return
        elif hasattr(report, "context"):  # A subtest.
            self.report["skipped_subtests"] = (
                self.report.get("skipped_subtests", 0) + report.skipped
            )
        elif hasattr(report, "wasxfail"):
            self.report["outcome"] = "xfailed"
        elif report.when == "call" and report.passed:
            self.succeed()

    def _add_detail(self, report: Any) -> None:
        failure = self.report["failure"]
        printed = "".join(text[-_OUTPUT_CHARS:] for _, text in report.sections)
        failure["output"] = printed[-_OUTPUT_CHARS:]
        if failure["kind"] == "FixtureLookupError":
            failure["message"] = f"fixture {getattr(self._error, 'argname', '')!r} not found"

    def _completed(self) -> Message:
        return {"seconds": monotonic() - self._began, "lines": self.lines(), **self.report}

    def _on_timeout(self, number: int, frame: FrameType | None) -> None:
        stack = reversed(list(traceback.walk_stack(frame)))
        frames = describe_frames(stack, self._repository, detail=True)
        places = {(entry["path"], entry["function"]) for entry in frames[1:]}
        seconds = monotonic() - self._began
        if seconds < self._limit * 0.99 and places.isdisjoint(self._hung_in):
            return
        self._hung_in |= places
        message = f"still running after {seconds:.1f} s"
        failure = {"kind": "Timeout", "message": message, "frames": frames}
        self.report.update(outcome="timeout", failure=failure, lines=self.lines())
        self._link.send(wire.STUCK, self._completed())
        raise TimedOut(message)


def _is_doctest(error: object) -> bool:
    return type(error).__module__ in ("doctest", "_pytest.doctest")


def _describe_doctest(error: Any, repository: Repository) -> Message:
    example = error.example
    path = repository.relative(error.test.filename or "")
    line = (error.test.lineno or 0) + example.lineno + 1
    source = example.source.strip()
    frames = [{"path": path, "line": line, "function": "<doctest>", "source": source}] * bool(path)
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

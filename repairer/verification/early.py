"""Final verification that begins while the search is still testing and comparing patches."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from repairer.patch.patch import Files, Patch
from repairer.verification.baseline import Baseline
from repairer.verification.execution import Progress
from repairer.verification.final import FinalReport
from repairer_sandboxes.cancel import Cancel

Verify = Callable[[Patch, Cancel, Progress], FinalReport]


@dataclass
class _Attempt:
    inputs: object  # All that its report depends on.
    cancel: Cancel = field(default_factory=Cancel)
    report: Future[FinalReport] = field(default_factory=Future)
    is_awaited: bool = False


class EarlyVerification:
    """Verifies one likely patch in the background. Several threads use it at once.

    The report counts only for the same files, targets and order of tests.
    """

    def __init__(
        self, verify: Verify, files: Files, baseline: Baseline, progress: Progress
    ) -> None:
        self._verify = verify
        self._files = files
        self._baseline = baseline
        self._progress = progress
        self._lock = threading.Lock()
        self._attempt: _Attempt | None = None

    def start(self, code: Patch, replace: bool) -> None:
        """Begin to verify the patch, unless another has begun and is not to be replaced."""
        attempt = _Attempt(self._inputs(code))

        def progress(done: int, total: int, slow_test: str) -> None:
            if attempt.is_awaited:
                self._progress(done, total, slow_test)

        with self._lock:
            if self._attempt and (not replace or self._attempt.inputs == attempt.inputs):
                return
            if self._attempt:
                self._attempt.cancel.set()
            thread = ThreadPoolExecutor(1, "early verification")
            attempt.report = thread.submit(self._verify, code, attempt.cancel, progress)
            thread.shutdown(wait=False)
            self._attempt = attempt

    def abandon(self, code: Patch) -> None:
        """Stop verifying this patch."""
        inputs = self._inputs(code)
        with self._lock:
            if self._attempt and self._attempt.inputs == inputs:
                self._attempt.cancel.set()
                self._attempt = None

    def take(self, code: Patch, cancel: Cancel) -> FinalReport | None:
        """Wait for the patch's report if its verification has begun, and stop any other."""
        with self._lock:
            attempt, self._attempt = self._attempt, None
        if attempt is None:
            return None
        if attempt.inputs != self._inputs(code):
            attempt.cancel.set()
            return None
        attempt.is_awaited = True
        with cancel.calling(attempt.cancel.set):
            return attempt.report.result()

    def _inputs(self, code: Patch) -> object:
        return code.contents(self._files), self._baseline.targets, self._baseline.prerequisites

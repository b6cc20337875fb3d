"""Schedules a batch's tasks within its budget, and journals them for a restart."""

import fcntl
import os
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Protocol, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from repairer import __version__
from repairer.batch.executors import Executor
from repairer.batch.reply_cache import load_replies, save_replies
from repairer.batch.transfer import (
    Assignment,
    BatchTask,
    Outcome,
    is_cloned,
    is_url,
    keep_run,
    pack,
    with_run_files,
)
from repairer.llm import missing_setup
from repairer.publish.finished import load_finished
from repairer.run.run import apply_run
from repairer.settings.load import resumed_settings
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line

FORMAT = 1

_MAX_TRIES = 3  # A task that loses this many workers is probably what kills them.
_TICK_SECONDS = 0.2
_WIND_DOWN_SECONDS = 25  # How long to wait for interrupted tasks' outcomes.

_EndedTasks = Iterator[tuple[BatchTask, Outcome]]


class _JournalEntry(Struct):
    """One line of a journal.

    A task's whole allowance is charged when it starts, and the unspent part is refunded when it
    ends.
    """

    format: int
    id: str
    usd: float
    fingerprint: str = ""
    outcome: Outcome | None = None


class Journal:
    """A file of what a batch has finished and spent, so that a restart repeats neither."""

    def __init__(self, path: Path, fresh: bool = False) -> None:
        self.charged_usd = 0.0
        self._outcome_by_task: dict[tuple[str, str], Outcome] = {}
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = path.open("a+b")
        except OSError as error:
            message = f"Cannot write to {path.parent} ({error.strerror}); name another --runs-dir."
            raise bad_input(message) from error
        try:
            self._lock()
            data = b"" if fresh else path.read_bytes()
            complete = data.rpartition(b"\n")[0]  # A kill may have cut the last line short.
            for line in complete.splitlines():
                self._load_entry(_decode(line, path))
            self._file.truncate(len(complete) + 1 if complete else 0)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):  # The write that failed has been reported.
            self._file.close()

    def searched(self, task: BatchTask) -> Outcome | None:
        """Return the task's earlier outcome, unless it must search again."""
        outcome = self._outcome_by_task.get((task.id, task.fingerprint))
        if outcome and os.path.exists(outcome.result.record or ""):  # `clean` may have removed it.
            return outcome
        return None

    def begin(self, task: BatchTask, allowance_usd: float) -> None:
        """Charge the allowance of a task that is starting."""
        self._append(_JournalEntry(FORMAT, task.id, allowance_usd))

    def end(self, task: BatchTask, allowance_usd: float, outcome: Outcome) -> None:
        """Record a task's outcome, and refund what it did not spend."""
        lean = replace(outcome, replies={}, files={}, objects=[])
        usd = outcome.spent_usd - allowance_usd
        self._append(_JournalEntry(FORMAT, task.id, usd, task.fingerprint, lean))

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise bad_input("Another process is running these tasks; wait for it.") from error

    def _append(self, entry: _JournalEntry) -> None:
        self._file.write(msgspec.json.encode(entry) + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())
        self._load_entry(entry)

    def _load_entry(self, entry: _JournalEntry) -> None:
        self.charged_usd = round(self.charged_usd + entry.usd, 9)
        if entry.outcome and (entry.outcome.finished or entry.outcome.undelivered):
            self._outcome_by_task[entry.id, entry.fingerprint] = entry.outcome


def _decode(line: bytes, path: Path) -> _JournalEntry:
    try:
        entry = msgspec.json.decode(line, type=_JournalEntry)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise bad_input(f"{path} is not a readable journal; start over with --fresh.") from error
    if entry.format > FORMAT:
        raise bad_input(f"{path} is from a later release; upgrade repairer, or use --fresh.")
    return entry


def _needs_publishing(task: BatchTask, searched: Outcome) -> bool:
    """Return whether an earlier result has yet to be published as the task now asks."""
    if not task.publishing:
        return False
    has_content = bool(searched.result.patch_file) or task.publishing.comment
    return searched.undelivered or (
        has_content and searched.published_as != task.publishing_fingerprint
    )


def _is_delivered(task: BatchTask, searched: Outcome) -> bool:
    """Return whether an earlier result needs no more publishing or applying."""
    return not (
        searched.undelivered or _needs_publishing(task, searched) or _needs_applying(task, searched)
    )


def _deliver_locally(task: BatchTask, searched: Outcome) -> Outcome:
    """Finish an earlier result that needs no publishing, and so no worker."""
    result = searched.result
    if searched.undelivered:
        result = load_finished(Path(str(result.record))).result
    return _apply_if_requested(
        task, replace(searched, result=result, spent_usd=0.0, undelivered=False)
    )


def _apply_if_requested(task: BatchTask, outcome: Outcome) -> Outcome:
    """Apply a verified patch if the task asks for that, and update the result's message.

    This process applies it, because the worker may have had only a copy of the project.
    """
    result = outcome.result
    if result.patch_file and is_cloned(task) and not task.publishing:
        advice = f"apply it with `repairer apply {result.run_id} --to CHECKOUT`"
        return replace(outcome, result=replace(result, message=f"The patch is verified; {advice}."))
    if not _needs_applying(task, outcome):
        return outcome
    try:
        done = apply_run(Path(str(result.record)))
    except Stop as stop:
        message = f"{stop.message} The verified patch is in {result.patch_file}."
        result = replace(result, stop_reason=stop.reason, message=message)
        result = replace(result, patch_file=None, confidence=None)
        return replace(outcome, result=result, undelivered=True)
    advice = result.message if result.url else "Review it, then commit it."
    return replace(outcome, result=replace(result, message=f"{done} {advice}"), applied=True)


def _needs_applying(task: BatchTask, outcome: Outcome) -> bool:
    return task.apply and bool(outcome.result.patch_file) and not outcome.applied


class ProgressListener(Protocol):
    """Shows a batch's progress."""

    def expect(self, label: str, total: int) -> None:
        """Begin a group of `total` tasks."""

    def ended(self, task_id: str, outcome: Outcome, earlier: bool) -> None:
        """Report a task's outcome. `earlier` means that it came from the journal."""

    def note(self, text: str) -> None:
        """Show a message."""


class Dispatcher:
    """Hands tasks to an executor as workers and money allow, and collects the outcomes.

    A task's cost cap is reserved from the total cap before the task starts.
    """

    def __init__(
        self,
        executor: Executor,
        journal: Journal,
        runs_dir: Path,
        cap_usd: float,
        listener: ProgressListener,
    ) -> None:
        self.interrupted = False  # A plain flag, so that a signal handler may set it.
        self.journal = journal
        self.listener = listener
        self.runs_dir = runs_dir
        self.searched: dict[str, Outcome] = {}  # Earlier results still to deliver, by task id.
        self._executor = executor
        self._cap_usd = cap_usd
        self._running: dict[Future[bytes], tuple[BatchTask, float]] = {}  # With each allowance.
        self._waiting: deque[BatchTask] = deque()
        self._tries: Counter[str] = Counter()
        self._out_of_money = False

    def run(self, label: str, tasks: Sequence[BatchTask]) -> dict[str, Outcome]:
        """Run the tasks, and return each one's outcome by its id. Raise Stop if interrupted."""
        self.listener.expect(label, len(tasks))
        self._tries.clear()
        self.searched.clear()
        outcomes = {}
        for task in tasks:
            outcome = self.journal.searched(task)
            if outcome and _is_delivered(task, outcome):
                outcomes[task.id] = outcome
                self.listener.ended(task.id, outcome, earlier=True)
                continue
            if outcome:
                self.searched[task.id] = outcome
            self._waiting.append(task)
        for task, outcome in self._run_waiting():
            outcomes[task.id] = outcome
            self.listener.ended(task.id, outcome, earlier=False)
        self.check()
        return outcomes

    def check(self) -> None:
        """Raise Stop if the batch was interrupted."""
        if self.interrupted:
            raise Stop(StopReason.INTERRUPTED, "Interrupted; run the same command to go on.")

    @property
    def left_usd(self) -> float:
        """The part of the total cap that is neither spent nor reserved."""
        return max(self._cap_usd - self.journal.charged_usd, 0)

    def _run_waiting(self) -> _EndedTasks:
        """Run all waiting tasks, and yield each as it ends."""
        while (self._waiting or self._running) and not self.interrupted:
            yield from self._start_tasks()
            yield from self._collect()
        deadline = time.monotonic() + _WIND_DOWN_SECONDS
        while self._running and time.monotonic() < deadline:
            self._executor.stop()
            yield from self._collect()

    def _start_tasks(self) -> _EndedTasks:
        """Start as many tasks as slots and money allow. Yield those that end without a worker."""
        slots = self._executor.slots()
        if not slots:
            self.listener.note("The cluster has no worker; waiting for one (`dask worker`).")
            time.sleep(_TICK_SECONDS)
        while self._waiting and len(self._running) < slots and not self.interrupted:
            task = self._waiting[0]
            searched = self.searched.get(task.id)
            wanted = self._max_cost_of(task)
            left = self.left_usd
            affordable = wanted <= left + 1e-9
            if not affordable and any(reserved for _, reserved in self._running.values()):
                return  # Wait: the running tasks may not spend all that they reserved.
            self._waiting.popleft()
            try:
                if wanted and (self._out_of_money or not left):
                    raise self.total_cap_stop()
                if searched and not _needs_publishing(task, searched):
                    outcome = _deliver_locally(task, searched)
                    self.journal.end(task, 0, outcome)
                    yield task, outcome
                    continue
                assignment = self._assignment(task, wanted if affordable else left)
            except Stop as stop:
                hit_total_cap = stop.reason is StopReason.COST_BUDGET
                yield task, replace(Outcome.of(stop), hit_total_cap=hit_total_cap)
            else:
                self._submit(assignment)

    def _max_cost_of(self, task: BatchTask) -> float:
        return 0.0 if task.id in self.searched else _max_cost(task, self._executor.can_read_repos)

    def _assignment(self, task: BatchTask, allowance_usd: float) -> Assignment:
        send_dir = not self._executor.can_read_repos and not is_url(task.repo)
        if task.publishing and not is_url(task.repo) and (send_dir or task.ref):
            raise bad_input("A copied directory has no remote to push to; give the repo's URL.")
        searched = self.searched.get(task.id)
        if searched and not self._executor.shares_runs_dir:
            searched = with_run_files(searched, Path(str(searched.result.record)).parent)
        return Assignment(
            task,
            __version__,
            allowance_usd,
            runs_dir=str(self.runs_dir) if self._executor.shares_runs_dir else None,
            source_archive=pack(task) if send_dir else None,
            replies=load_replies(Path(task.matching.cache)) if task.matching else {},
            searched=searched,
        )

    def _submit(self, assignment: Assignment) -> None:
        """Start a task. If the executor refuses it, stop the batch: the task is not at fault."""
        task, allowance_usd = assignment.task, assignment.allowance_usd
        self.journal.begin(task, allowance_usd)
        self._tries[task.id] += 1
        try:
            future = self._executor.submit(msgspec.json.encode(assignment))
        except Stop as stop:
            self.journal.end(task, allowance_usd, Outcome.of(stop))
            raise
        self._running[future] = (task, allowance_usd)

    def _collect(self) -> _EndedTasks:
        """Wait briefly, and yield the tasks that have ended. Requeue those that were lost."""
        for future in wait(self._running, _TICK_SECONDS, FIRST_COMPLETED).done:
            task, allowance_usd = self._running.pop(future)
            try:
                outcome = self._store_outcome(task, future.result())
            except (Exception, CancelledError) as error:
                # What it spent is not known, so its whole allowance stays charged.
                cause = one_line(str(error) or type(error).__name__, 200)
                if self._tries[task.id] < _MAX_TRIES:
                    self.listener.note(f"{task.id} gave no result ({cause}); it will run again.")
                    self._waiting.appendleft(task)
                    continue
                message = (
                    f"No result in {_MAX_TRIES} tries ({cause}); try it alone with `repairer fix`."
                )
                outcome = Outcome.of(Stop(StopReason.INTERNAL_ERROR, message), allowance_usd)
            # A worker's environment may set a higher cap than this process knew of and reserved.
            was_reduced = allowance_usd < self._max_cost_of(task)
            outcome = replace(outcome, hit_total_cap=outcome.hit_total_cap and was_reduced)
            if outcome.hit_total_cap:
                self._out_of_money = True
                stop = self.total_cap_stop()
                result = replace(outcome.result, stop_reason=stop.reason, message=stop.message)
                outcome = replace(outcome, result=result)
            outcome = _apply_if_requested(task, outcome)
            self.journal.end(task, allowance_usd, outcome)
            yield task, outcome

    def _store_outcome(self, task: BatchTask, data: bytes) -> Outcome:
        """Decode a worker's outcome, and store the replies and run files that came with it."""
        outcome = msgspec.json.decode(data, type=Outcome)
        if task.matching:
            save_replies(Path(task.matching.cache), outcome.replies)
        searched = self.searched.get(task.id)
        root = None if is_url(task.repo) else task.repo
        sent_run_id = searched.result.run_id if searched else None
        result = keep_run(outcome, self.runs_dir, root, sent_run_id)
        outcome = replace(outcome, result=result, replies={}, files={}, objects=[])
        was_applied = bool(searched and searched.applied)
        return replace(outcome, published_as=task.publishing_fingerprint, applied=was_applied)

    def total_cap_stop(self) -> Stop:
        """Return the Stop for a task that the total cap cannot pay for."""
        message = (
            f"The total cap of ${self._cap_usd:g} leaves too little for this task; "
            "run the same command with a higher --max-total-cost."
        )
        return Stop(StopReason.COST_BUDGET, message)


def _max_cost(task: BatchTask, same_environment: bool) -> float:
    """Return the most that the task can spend, in dollars.

    Unless workers have the `same_environment` as this process, assume that they have an API key.
    """
    if proposers := task.settings.get("proposer"):
        uses_model = "model" in proposers or "agent" in proposers
    elif task.settings.get("agent") or task.settings.get("agent_cmd"):
        uses_model = True
    else:
        uses_model = not same_environment or not missing_setup(resumed_settings(task.settings, {}))
    if task.patch is not None or not uses_model:
        return 0.0
    return float(task.settings.get("max_cost", Settings().max_cost))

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
from repairer.batch.messages import Assignment, BatchTask, Outcome
from repairer.batch.reply_cache import load_replies, save_replies
from repairer.batch.transfer import is_cloned, is_url, keep_run, pack, with_run_files
from repairer.llm.anthropic import has_credentials
from repairer.publish.finished import load_finished
from repairer.run.run import apply_run
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line

FORMAT = 1

TRIES = 3  # A task that loses so many workers is what kills them.
_TICK_SECONDS = 0.2
_WIND_DOWN_SECONDS = 25

_Ended = Iterator[tuple[BatchTask, Outcome]]


# What a batch has finished and spent, kept so that a restart repeats neither.


class _JournalEntry(Struct):
    """A task's allowance is charged when it starts, and what it left is given back at its end."""

    format: int
    id: str
    usd: float
    fingerprint: str = ""
    outcome: Outcome | None = None


class Journal:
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
            self._claim()
            whole = b"" if fresh else path.read_bytes().rpartition(b"\n")[0]
            for line in whole.splitlines():
                self._take_in(_decode(line, path))
            self._file.truncate(len(whole) + bool(whole))  # A kill may have torn the last line.
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):  # The write that failed has been reported.
            self._file.close()

    def searched(self, order: BatchTask) -> Outcome | None:
        """The outcome of a search that need not be made again."""
        outcome = self._outcome_by_task.get((order.id, order.fingerprint))
        kept = outcome and os.path.exists(outcome.result.record or "")  # Else `clean` took it.
        return outcome if kept else None

    def begin(self, order: BatchTask, allowance_usd: float) -> None:
        self._append(_JournalEntry(FORMAT, order.id, allowance_usd))

    def end(self, order: BatchTask, allowance_usd: float, outcome: Outcome) -> None:
        lean = replace(outcome, replies={}, files={}, objects=[])
        usd = outcome.spent_usd - allowance_usd
        self._append(_JournalEntry(FORMAT, order.id, usd, order.fingerprint, lean))

    def _claim(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise bad_input("Another process is running these tasks; wait for it.") from error

    def _append(self, entry: _JournalEntry) -> None:
        self._file.write(msgspec.json.encode(entry) + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())
        self._take_in(entry)

    def _take_in(self, entry: _JournalEntry) -> None:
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


# What is still to be done with a search's patch, and the caller's part in that.


def needs_publishing(order: BatchTask, searched: Outcome) -> bool:
    if not order.publishing:
        return False
    has_news = bool(searched.result.patch_file) or order.publishing.comment
    return searched.undelivered or (
        has_news and searched.published_as != order.publishing_fingerprint
    )


def is_delivered(order: BatchTask, searched: Outcome) -> bool:
    return not (
        searched.undelivered or needs_publishing(order, searched) or _to_apply(order, searched)
    )


def without_worker(order: BatchTask, searched: Outcome) -> Outcome:
    """The rest of a task that has nothing to publish."""
    result = searched.result
    if searched.undelivered:
        result = load_finished(Path(str(result.record))).result
    return concluded(order, replace(searched, result=result, spent_usd=0.0, undelivered=False))


def concluded(order: BatchTask, outcome: Outcome) -> Outcome:
    """The caller applies, since a worker may have had only a copy."""
    result = outcome.result
    if result.patch_file and is_cloned(order) and not order.publishing:
        advice = f"apply it with `repairer apply {result.run_id} --to CHECKOUT`"
        return replace(outcome, result=replace(result, message=f"The patch is verified; {advice}."))
    if not _to_apply(order, outcome):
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


def _to_apply(order: BatchTask, outcome: Outcome) -> bool:
    return order.apply and bool(outcome.result.patch_file) and not outcome.applied


# Handing orders to a crew as its workers and the money allow, and taking in the outcomes.


class ProgressListener(Protocol):
    def expect(self, label: str, total: int) -> None: ...

    def ended(self, task_id: str, outcome: Outcome, earlier: bool) -> None: ...

    def note(self, text: str) -> None: ...


class Dispatcher:
    """A task starts only once its whole cost cap is set aside from the total."""

    def __init__(
        self,
        executor: Executor,
        journal: Journal,
        runs_dir: Path,
        cap_usd: float,
        listener: ProgressListener,
    ) -> None:
        self.interrupted = False  # A plain flag, so that a signal handler may set it.
        self.journal, self.listener, self.runs_dir = journal, listener, runs_dir
        self.searched: dict[str, Outcome] = {}  # By id: only their patches are left to deliver.
        self._executor, self._cap_usd = executor, cap_usd
        self._running: dict[Future[bytes], tuple[BatchTask, float]] = {}
        self._waiting: deque[BatchTask] = deque()
        self._tries: Counter[str] = Counter()
        self._out_of_money = False

    def run(self, label: str, orders: Sequence[BatchTask]) -> dict[str, Outcome]:
        """An outcome for every order, by its id. Raises Stop if interrupted."""
        self.listener.expect(label, len(orders))
        self._tries.clear()
        self.searched.clear()
        outcomes = {}
        for order in orders:
            outcome = self.journal.searched(order)
            if outcome and is_delivered(order, outcome):
                outcomes[order.id] = outcome
                self.listener.ended(order.id, outcome, earlier=True)
                continue
            if outcome:
                self.searched[order.id] = outcome
            self._waiting.append(order)
        for order, outcome in self._work():
            outcomes[order.id] = outcome
            self.listener.ended(order.id, outcome, earlier=False)
        self.check()
        return outcomes

    def check(self) -> None:
        if self.interrupted:
            raise Stop(StopReason.INTERRUPTED, "Interrupted; run the same command to go on.")

    @property
    def left_usd(self) -> float:
        return max(self._cap_usd - self.journal.charged_usd, 0)

    def _work(self) -> _Ended:
        while (self._waiting or self._running) and not self.interrupted:
            yield from self._start()
            yield from self._collect()
        deadline = time.monotonic() + _WIND_DOWN_SECONDS
        while self._running and time.monotonic() < deadline:
            self._executor.stop()
            yield from self._collect()

    def _start(self) -> _Ended:
        slots = self._executor.slots()
        if not slots:
            self.listener.note("The cluster has no worker; waiting for one (`dask worker`).")
            time.sleep(_TICK_SECONDS)
        while self._waiting and len(self._running) < slots and not self.interrupted:
            order = self._waiting[0]
            searched, wanted = self.searched.get(order.id), self._most_cost(order)
            left = self.left_usd
            if wanted > left + 1e-9 and any(held for _, held in self._running.values()):
                return  # Those that are running may not use all that they hold.
            self._waiting.popleft()
            try:
                if wanted and (self._out_of_money or not left):
                    raise self.shortage()
                if searched and not needs_publishing(order, searched):
                    outcome = without_worker(order, searched)
                    self.journal.end(order, 0, outcome)
                    yield order, outcome
                    continue
                assignment = self._assignment(order, wanted if wanted <= left + 1e-9 else left)
            except Stop as stop:
                yield (
                    order,
                    replace(Outcome.of(stop), starved=stop.reason is StopReason.COST_BUDGET),
                )
            else:
                self._submit(assignment)

    def _most_cost(self, order: BatchTask) -> float:
        return 0.0 if order.id in self.searched else most_cost(order, self._executor.sees_dirs)

    def _assignment(self, order: BatchTask, allowance_usd: float) -> Assignment:
        send_dir = not self._executor.sees_dirs and not is_url(order.repo)
        if order.publishing and not is_url(order.repo) and (send_dir or order.ref):
            raise bad_input("A copy of a folder has no remote to push to; give the repo's URL.")
        searched = self.searched.get(order.id)
        if searched and not self._executor.writes_runs:
            searched = with_run_files(searched, Path(str(searched.result.record)).parent)
        return Assignment(
            order,
            __version__,
            allowance_usd,
            runs_dir=str(self.runs_dir) if self._executor.writes_runs else None,
            source_archive=pack(order) if send_dir else None,
            replies=load_replies(Path(order.matching.cache)) if order.matching else {},
            searched=searched,
        )

    def _submit(self, assignment: Assignment) -> None:
        """A crew that takes no work stops the batch, since the fault is not this task's."""
        order, allowance_usd = assignment.order, assignment.allowance_usd
        self.journal.begin(order, allowance_usd)
        self._tries[order.id] += 1
        try:
            self._running[self._executor.submit(msgspec.json.encode(assignment))] = (
                order,
                allowance_usd,
            )
        except Stop as stop:
            self.journal.end(order, allowance_usd, Outcome.of(stop))
            raise

    def _collect(self) -> _Ended:
        for future in wait(self._running, _TICK_SECONDS, FIRST_COMPLETED).done:
            order, allowance_usd = self._running.pop(future)
            try:
                outcome = self._received(order, future.result())
            except (Exception, CancelledError) as error:
                # What it spent is not known, so its whole allowance stays charged.
                cause = one_line(str(error) or type(error).__name__, 200)
                if self._tries[order.id] < TRIES:
                    self.listener.note(f"{order.id} gave no result ({cause}); it will run again.")
                    self._waiting.appendleft(order)
                    continue
                message = f"No result in {TRIES} tries ({cause}); try it alone with `repairer fix`."
                outcome = Outcome.of(Stop(StopReason.INTERNAL_ERROR, message), allowance_usd)
            # A worker's own variables may wish for more than was ever asked of the total.
            cut = allowance_usd < self._most_cost(order)
            outcome = replace(outcome, starved=outcome.starved and cut)
            if outcome.starved:
                self._out_of_money, stop = True, self.shortage()
                result = replace(outcome.result, stop_reason=stop.reason, message=stop.message)
                outcome = replace(outcome, result=result)
            outcome = concluded(order, outcome)
            self.journal.end(order, allowance_usd, outcome)
            yield order, outcome

    def _received(self, order: BatchTask, data: bytes) -> Outcome:
        outcome = msgspec.json.decode(data, type=Outcome)
        if order.matching:
            save_replies(Path(order.matching.cache), outcome.replies)
        searched = self.searched.get(order.id)
        root = None if is_url(order.repo) else order.repo
        lent = searched.result.run_id if searched else None
        result = keep_run(outcome, self.runs_dir, root, lent)
        outcome = replace(outcome, result=result, replies={}, files={}, objects=[])
        was_applied = bool(searched and searched.applied)
        return replace(outcome, published_as=order.publishing_fingerprint, applied=was_applied)

    def shortage(self) -> Stop:
        message = (
            f"The total cap of ${self._cap_usd:g} leaves too little for this task; "
            "run the same command with a higher --max-total-cost."
        )
        return Stop(StopReason.COST_BUDGET, message)


def most_cost(order: BatchTask, keys_known: bool) -> float:
    """`keys_known`: the workers have this process's environment."""
    named = order.settings.get("proposer")
    paid = "model" in named if named else not keys_known or has_credentials(os.environ)
    if order.patch is not None or not paid:
        return 0.0
    return float(order.settings.get("max_cost", Settings().max_cost))

"""The `batch` command, and what `bench` and `tune` share with it."""

import hashlib
import math
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
from rich import progress
from rich.console import Console

from repairer.batch.executors import dask_executor, local_executor
from repairer.batch.scheduler import Dispatcher, Journal
from repairer.batch.tasks import OUTPUT_OPTIONS, BadTask, given_settings, read_tasks
from repairer.batch.transfer import BatchTask, Outcome
from repairer.cli.output import say, say_json
from repairer.files import absolute
from repairer.record.runs import runs_dir_of
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import available_cores, on_ending_signal
from repairer.text import count, one_line


@dataclass(frozen=True)
class BatchOptions:
    """The options that say how many tasks are run, where, and at what total cost."""

    workers: int | None
    scheduler: str | None
    max_total_cost: float
    fresh: bool

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> Self:
        """Remove these options from a command's options, and return them."""
        batch = cls(**{name: options.pop(name) for name in cls.__dataclass_fields__})
        if not math.isfinite(batch.max_total_cost):
            raise bad_input("--max-total-cost must be a number of dollars, such as 20.")
        return batch


def task_defaults(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that a task has unless it says otherwise."""
    return {"jobs": 1, **given_settings(flags, os.environ)}  # The tasks already use every core.


class ProgressBar:
    """Progress on standard error: a bar on a terminal, and a line for each task elsewhere."""

    def __init__(self) -> None:
        self.done = self.total = self.earlier = 0
        self._noted = ""
        console = Console(stderr=True)
        self.live = sys.stderr.isatty() and console.is_interactive
        self.display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self.live,
        )
        self._bar = self.display.add_task("")

    def expect(self, label: str, total: int) -> None:
        """Start counting towards a new total."""
        self.done, self.total = 0, total
        self.display.reset(self._bar, total=total, description=label)

    def ended(self, task_id: str, outcome: Outcome, earlier: bool) -> None:
        """Count a task. `earlier` means that its outcome came from the journal."""
        self.done += 1
        if earlier:
            self.earlier += 1
        self.display.advance(self._bar)
        if not self.live and not earlier:
            self.note(f"[{self.done}/{self.total}] {task_id}: {outcome.result.stop_reason}")

    def note(self, text: str) -> None:
        if text != self._noted:
            self._noted = text
            with self.paused(), suppress(OSError):  # A closed log is no reason to lose the work.
                say(text, err=True)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hide the bar within the block, so that lines can be printed."""
        shown = self.live and self.display.live.is_started
        if shown:
            self.display.stop()
        try:
            yield
        finally:
            if shown:
                self.display.start()


@contextmanager
def open_dispatcher(
    batch: BatchOptions, subject: Path, runs_dir: Path, bar: ProgressBar
) -> Iterator[Dispatcher]:
    """Start the workers and open the journal of `subject`, the task file or the suite."""
    name = hashlib.sha256(os.fsencode(subject)).hexdigest()[:24]
    cores = available_cores()
    with ExitStack() as stack:
        executor = stack.enter_context(
            dask_executor(batch.scheduler, batch.workers, cores)
            if batch.scheduler
            else local_executor(batch.workers or cores)
        )
        journal = stack.enter_context(Journal(runs_dir / "batches" / f"{name}.jsonl", batch.fresh))
        dispatcher = Dispatcher(executor, journal, runs_dir, batch.max_total_cost, bar)
        on_ending_signal(lambda: setattr(dispatcher, "interrupted", True))
        if bar.live:
            stack.enter_context(bar.display)
        try:
            yield dispatcher
        except OSError as error:
            message = (
                f"Cannot continue ({one_line(str(error), 200)}); fix that, and run this again."
            )
            raise Stop(StopReason.ENVIRONMENT_BROKEN, message) from error


class _Printer(ProgressBar):
    """A progress bar that also prints each task's result on standard output."""

    def __init__(self, as_json: bool, ids: list[str]) -> None:
        super().__init__()
        self.reasons: Counter[StopReason] = Counter()
        self._as_json = as_json
        self._width = min(max(map(len, ids)), 40)

    def ended(self, task_id: str, outcome: Outcome, earlier: bool) -> None:
        super().ended(task_id, outcome, earlier)
        self.print(task_id, outcome)

    def print(self, task_id: str, outcome: Outcome) -> None:
        result = outcome.result
        self.reasons[result.stop_reason] += 1
        detail = (result.url or result.patch_file) if result.patch_file else result.message
        warning = " (low confidence)" if result.confidence == "low" else ""
        about = f"{result.stop_reason:<19} {detail}{warning}"
        with self.paused(), suppress(BrokenPipeError):
            if self._as_json:
                say_json({"id": task_id, **msgspec.to_builtins(result)})
            else:
                say(f"{one_line(task_id, 200):<{self._width}}  {about}")


def batch_command(tasks: str, as_json: bool, **options: Any) -> int:
    """Run the tasks, and return the highest of their exit statuses."""
    batch = BatchOptions.take_from(options)
    file = absolute(tasks)
    delivery = {name: options.pop(name) for name in OUTPUT_OPTIONS}
    defaults = task_defaults(options) | delivery
    runs_dir = runs_dir_of(defaults.pop("runs_dir", None))
    found = read_tasks(file, defaults)
    printer = _Printer(as_json, [task.id for task in found])
    with open_dispatcher(batch, file, runs_dir, printer) as dispatcher:
        for task in found:
            if isinstance(task, BadTask):
                printer.print(task.id, Outcome.of(task.stop))
        dispatcher.run("Repairing", [task for task in found if isinstance(task, BatchTask)])
    reasons = ", ".join(f"{number} {reason}" for reason, number in printer.reasons.most_common())
    printer.note(f"{count(len(found), 'task')}: {reasons}; ${dispatcher.journal.charged_usd:.2f}.")
    if printer.earlier:
        printer.note(f"{printer.earlier} had finished before; use --fresh to run them again.")
    if again := len(dispatcher.searched):
        printer.note(f"{again} had searched before; use --fresh to search again.")
    return max(reason.exit_status for reason in printer.reasons)

"""The way into the terminal UI."""

import gc
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from repairer.record.runs import RunSummary
from repairer_tui.actions import Actions

__all__ = ["Actions", "watch"]


def watch(
    record: Path, actions: Actions, *, others: Sequence[RunSummary] = (), replay: bool = False
) -> None:
    """Shows the run until the user quits. `others` are the runs that the picker offers."""
    # Painting makes many short-lived objects; at the usual pace, collecting them holds up keys.
    gc.set_threshold(20_000, 2, 50)
    from repairer_tui.app import RepairerApp  # Textual is slow to import.

    app = RepairerApp(record, actions, others=others, replay=replay)
    with _closing_on_signals(app.exit):
        app.run()


@contextmanager
def _closing_on_signals(close: Callable[[], None]) -> Iterator[None]:
    """Else SIGTERM leaves the terminal raw, and a caller that catches SIGHUP never returns."""
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    for number, handler in before.items():
        if handler is not signal.SIG_IGN:
            signal.signal(number, lambda *_: close())
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

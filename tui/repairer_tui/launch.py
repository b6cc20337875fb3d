"""The way into the terminal UI."""

import gc
from collections.abc import Sequence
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
    from repairer_tui.app import (
        RepairerApp,  # Textual is slow to import.
        closing_on_signals,
    )

    app = RepairerApp(record, actions, others=others, replay=replay)
    with closing_on_signals(app.exit):
        app.run()

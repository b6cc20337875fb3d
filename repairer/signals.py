"""The signals that ask a command to end."""

import signal
from collections.abc import Callable

ENDING_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP})


def on_ending_signal(action: Callable[[], None]) -> None:
    """`nohup` is obeyed. SIGINT is always taken, since a script's `&` ignores it unasked."""
    for number in ENDING_SIGNALS:
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: action())

"""The signals that ask a command to end."""

import signal
from collections.abc import Callable

# By name, since Windows has no SIGHUP, and the command has to start there to say "use WSL".
ENDING_SIGNALS = frozenset(s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP"))


def on_ending_signal(action: Callable[[], None]) -> None:
    """`nohup` is obeyed. SIGINT is always taken, since a script's `&` ignores it unasked."""
    for number in ENDING_SIGNALS:
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: action())


def interrupt() -> None:
    raise KeyboardInterrupt

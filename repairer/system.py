"""This process and its operating system: support, signals, cores and interpreter settings."""

import gc
import os
import signal
import sys
from collections.abc import Callable

from repairer.stops import Stop, StopReason

# Looked up by name, since Windows has no SIGHUP and the command must start there to say "use WSL".
ENDING_SIGNALS = frozenset(s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP"))
# Set for a coding agent that repairer starts, whose hooks and tools must not start repairer again.
INSIDE_AGENT_VARIABLE = "REPAIRER_INSIDE_AGENT"


def require_supported_system() -> None:
    """Raise Stop on Windows. Call it before importing the modules that need `fcntl`."""
    if sys.platform == "win32":
        raise Stop(
            StopReason.SANDBOX_UNAVAILABLE,
            "repairer does not run on Windows itself; run `wsl --install`, then install and run "
            "repairer inside WSL.",
        )


def on_ending_signal(action: Callable[[], None]) -> None:
    """Call `action` on SIGINT, SIGTERM and SIGHUP, in place of any earlier handler.

    A signal that is ignored, as under `nohup`, stays ignored. SIGINT is the exception, because a
    script's `&` ignores it without the user asking.
    """
    for number in ENDING_SIGNALS:
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: action())


def interrupt() -> None:
    """Raise KeyboardInterrupt, as an action for `on_ending_signal`."""
    raise KeyboardInterrupt


def available_cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def tune_interpreter() -> None:
    """Change process-wide interpreter settings to suit a search. The library never calls this."""
    # A sandbox's response should not wait the default 5 ms for a thread that makes candidates.
    sys.setswitchinterval(0.0005)
    # A search keeps nearly all that it allocates, so collections find little.
    gc.set_threshold(20_000, 20, 20)

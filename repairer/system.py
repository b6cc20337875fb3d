"""The operating systems that repairer runs on."""

import sys

from repairer.stops import Stop, StopReason


def require_supported_system() -> None:
    """Raises Stop on Windows. Call it before importing the modules that need `fcntl`."""
    if sys.platform == "win32":
        raise Stop(
            StopReason.SANDBOX_UNAVAILABLE,
            "repairer does not run on Windows itself; run `wsl --install`, then install and run "
            "repairer inside WSL.",
        )

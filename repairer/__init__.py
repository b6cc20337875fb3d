"""Search for a patch that makes failing tests pass, and verify it in a sandbox.

The names in `__all__` are the public interface. Every module below this one is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Candidate", "Problem", "Result", "StopReason", "apply", "fix", "verify"]

_MODULE_BY_NAME = {
    "Candidate": "repairer.propose.custom",
    "Problem": "repairer.propose.custom",
    "Result": "repairer.record.events",
    "StopReason": "repairer.stops",
    "apply": "repairer.api",
    "fix": "repairer.api",
    "verify": "repairer.api",
}

if TYPE_CHECKING:
    from repairer.api import apply, fix, verify
    from repairer.propose.custom import Candidate, Problem
    from repairer.record.events import Result
    from repairer.stops import StopReason
else:

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that `repairer --help` stays quick."""
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from repairer.system import require_supported_system

        require_supported_system()
        return getattr(import_module(_MODULE_BY_NAME[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

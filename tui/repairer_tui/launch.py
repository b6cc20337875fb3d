"""The entry point of the terminal UI."""

from repairer_tui.app import watch
from repairer_tui.commands import Actions

__all__ = ["Actions", "watch"]

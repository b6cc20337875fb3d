"""`watch` as a real process on a pseudo-terminal."""

import signal
from pathlib import Path

import pytest

from tests.tui.records import repaired
from tests.tui.terminal import WATCH, terminal

LEAVE_ALTERNATE_SCREEN = "\x1b[?1049l"


@pytest.mark.parametrize("ending", ["q", signal.SIGTERM])
def test_gives_the_terminal_back(ending):
    with terminal(WATCH, repaired()) as ui:
        ui.wait_for("Patch accepted")
        ui.press("q") if ending == "q" else ui.process.send_signal(ending)
        ui.wait_for(LEAVE_ALTERNATE_SCREEN)
        assert ui.process.wait(30) == 0


def test_returns_when_the_terminal_is_closed_even_if_the_caller_catches_the_hang_up():
    catching = f"""
import signal, threading
signal.signal(signal.SIGHUP, print)
threading.excepthook = lambda failure: open("thread died", "w")
{WATCH}
open("back", "w")"""
    with terminal(catching, repaired()) as ui:
        ui.wait_for("Patch accepted")
        ui.hang_up()
        ui.process.wait(30)
    assert Path("back").exists()
    assert not Path("thread died").exists()  # Without its writer, Textual blocks sooner or later.

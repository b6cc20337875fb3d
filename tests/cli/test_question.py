import pytest

from tests.tui.terminal import terminal

# The process takes the terminal as its own, as a shell's foreground job has it.
ASK = """
import fcntl, os, sys, termios, threading
from repairer.cli.progress import PrintedWarnings, ProgressDisplay
from repairer.cli.question import can_ask
from repairer.record.events import QuestionAsked
from repairer.record.evidence import Choice, Question
from repairer.run.run import Run
from repairer.settings.model import Settings

os.environ.pop("CI", None)
assert not can_ask()
os.setsid()
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
run = Run.create("fix", sys.argv[1], Settings(runs_dir=sys.argv[1]))
answered = threading.Event()
run.send = lambda command: (print(f"[{command.command} {command.node}]"), answered.set())
with ProgressDisplay(run, PrintedWarnings()):
    choices = (Choice(7, "gives `5`"), Choice(9, "gives `\\x1b[2J`"))
    run.emit(QuestionAsked(Question("fee(amount=99)", choices)))
    answered.wait()
input()
"""


@pytest.mark.parametrize(
    ("typed", "command"),
    [("yes\n3\n2\n", "answer 9"), ("0\n", "answer 0"), ("\n", "skip 0"), ("\x04", "skip 0")],
    ids=["a choice after two mistakes", "none is right", "enter", "end of input"],
)
def test_the_terminal_asks_the_question(tmp_path, typed, command):
    with terminal(ASK, tmp_path) as user:
        user.press("1\n")  # Typed before the question appears.
        user.wait_for("2  It gives `\\x1b[2J`.\r\n  0  None of these.")
        user.press(typed)
        user.wait_for(f"[{command}]")

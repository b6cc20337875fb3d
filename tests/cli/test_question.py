import json

import pytest

from tests.run.project import recorded
from tests.support.repos import make_repo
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
FIX = """
import fcntl, json, os, sys, termios
project, env = json.loads(sys.argv[1])
os.setsid()
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execve(sys.executable, [sys.executable, "-m", "repairer", "fix", project, "--apply"], env)
"""
# Returning either side passes.
WEAKLY_TESTED = {
    "calc.py": "def longer(width, height):\n    return width + height\n",
    "test_calc.py": "from calc import longer\n\n\ndef test_a():\n    assert longer(2, 2) == 2\n",
}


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


def test_a_real_fix_applies_the_patch_that_the_answer_chooses(repairer, tmp_path):
    project = make_repo(tmp_path / "project", WEAKLY_TESTED)
    with terminal(FIX, json.dumps([str(project), repairer.env | {"CI": ""}])) as user:
        user.wait_for("Type a number")
        user.press("2\n")
        user.wait_for("accepted (")
        assert user.process.wait(60) == 0
    [stopped] = recorded(repairer.runs_dir, "run_stopped")
    question = stopped["result"]["question"]
    assert question["answer"] == question["choices"][1]
    calc = {}
    exec((project / "calc.py").read_text(), calc)
    assert question["answer"]["outcome"] == f"gives `{eval(question['call'], calc)}`"


def test_a_resumed_run_offers_the_clue_under_a_lower_minimum(repairer, tmp_path):
    project = make_repo(tmp_path / "project", WEAKLY_TESTED)
    withheld = repairer.fix(project, "--min-probability", "1")
    assert (withheld.reason, withheld.status) == ("implausible_only", 1)
    resumed = repairer("resume", "--json", "--min-probability", "0")
    assert b"-    return width + height" in resumed.patch
    assert 0 < resumed.result["probability"] < 1

"""The agent proposer, with stand-in scripts. No test starts a real agent."""

import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from repairer.llm.client import ModelClient
from repairer.propose.agent.proposer import AgentProposer
from repairer.run.proposers import proposer_names
from repairer.settings.model import Settings
from repairer.stops import Stop
from repairer.workspace.snapshot import take_snapshot
from repairer_sandboxes.cancel import Cancelled
from tests.propose.model.fake_run import FILES, FIXED, FakeRun, text_after

# It logs how it was started, and then runs the test's code.
STAND_IN = """\
#!{python} -S
import json, os, pathlib, subprocess, sys, time
task = sys.stdin.read()
with open({log!r}, "a") as log:
    print(json.dumps(dict(task=task, argv=sys.argv[1:], env=dict(os.environ))), file=log)
def edit(old, new, path="shapes.py"):
    pathlib.Path(path).write_text(pathlib.Path(path).read_text().replace(old, new))
{code}
"""
FIX = "edit('width + height', 'width * height')\n"
WRONG = "edit('width + height', 'width - height')\n"
HANG = """\
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
pathlib.Path({path!r} + ".new").write_text(f"{{os.getpid()}} {{child.pid}} {{os.getcwd()}}")
os.rename({path!r} + ".new", {path!r})
time.sleep(600)
"""

CLAUDE = {"type": "result", "subtype": "success", "result": "It adds.\nNow it multiplies."}
CLAUDE |= {"total_cost_usd": 0.75, "usage": {"input_tokens": 900, "output_tokens": 100}}
CODEX = [
    {"type": "thread.started", "thread_id": "1"},
    {"type": "item.completed", "item": {"type": "agent_message", "text": CLAUDE["result"]}},
    {
        "type": "turn.completed",
        "usage": {"input_tokens": 900, "cached_input_tokens": 400, "output_tokens": 100},
    },
]
GEMINI_TOKENS = {"prompt": 900, "cached": 400, "candidates": 60, "thoughts": 40}
GEMINI = {"response": CLAUDE["result"], "stats": {"models": {"a": {"tokens": GEMINI_TOKENS}}}}


def prints(*objects):
    return "".join(f"print({json.dumps(each)!r})\n" for each in objects)


class StandIns:
    """A directory that is first on PATH, with a script under each agent's name."""

    def __init__(self, directory):
        self.directory = directory
        self._log = directory / "log"
        directory.mkdir()

    def write(self, code):
        script = STAND_IN.format(python=sys.executable, log=str(self._log), code=code)
        for name in ("claude", "codex", "gemini", "other"):
            (self.directory / name).write_text(script)
            (self.directory / name).chmod(0o755)

    @property
    def starts(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    stand_ins = StandIns(tmp_path / "bin")
    stand_ins.write("")
    monkeypatch.setenv("PATH", f"{stand_ins.directory}{os.pathsep}{os.environ['PATH']}")
    for name in ("claude", "codex", "gemini"):
        assert shutil.which(name) == str(stand_ins.directory / name)
    return stand_ins


@pytest.fixture
def project(tmp_path):
    for path, data in FILES.items():
        (tmp_path / "project" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / path).write_bytes(data)
    return tmp_path / "project"


@pytest.fixture
def start(tmp_path, project, stand_ins):
    runs = []

    def start(code, environ=None, **options):
        stand_ins.write(code)
        settings = Settings(
            **(options if "agent" in options else {"agent_cmd": "other", **options})
        )
        run = FakeRun(tmp_path / "events.jsonl", None)
        runs.append(run)
        snapshot = take_snapshot(project, tmp_path / "runs" / "run")
        tracker = ModelClient(settings, run.recorder).cost_tracker
        environ = {"PATH": os.environ["PATH"], **(environ or {})}
        run.proposer = AgentProposer(settings, tracker, snapshot, (), environ, ["a-secret-key"])
        return run

    yield start
    for run in runs:
        run.recorder.close()


def stop_of(run, **request):
    with pytest.raises(Stop) as stop:
        run.propose(**request)
    return stop.value


@pytest.mark.parametrize(
    ("agent", "output", "cost", "restrictions"),
    [
        ("claude", [CLAUDE], 0.75, {"--safe-mode", "--tools=Read,Edit,Write,Glob,Grep"}),
        ("codex", CODEX, None, {"--sandbox=workspace-write", "--ephemeral"}),
        ("gemini", [GEMINI], None, {"--approval-mode=auto_edit", "--extensions=none"}),
    ],
)
def test_a_named_agent_is_restricted_and_its_report_is_read(
    start, stand_ins, project, agent, output, cost, restrictions
):
    run = start(FIX + prints(*output), agent=agent)
    (proposal,) = run.propose().proposals
    assert text_after(proposal) == FIXED
    assert (proposal.summary, proposal.explanation) == ("It adds.", "Now it multiplies.")
    assert (run.state.cost_usd, run.state.tokens) == (cost, 1000)
    (started,) = stand_ins.starts
    assert restrictions <= set(started["argv"])
    assert "assert 5 == 6" in started["task"]
    assert (project / "shapes.py").read_bytes() == FILES["shapes.py"]


@pytest.mark.parametrize(
    ("output", "conclusion"),
    [
        (
            "Agent 1.0\nDiagnosis: a guess\nEditing\n\n**Diagnosis:** It adds.\n"
            "- Explanation: Now it\nmultiplies.\nCaveat: Check the units.\n\nTokens: 5",
            ("It adds.", "Now it multiplies.", "Check the units."),
        ),
        ("Agent 1.0\n\nIt adds.\nNow it multiplies.", ("It adds.", "Now it multiplies.", "")),
        (f"Agent 1.0\n{json.dumps(CLAUDE)}", ("It adds.", "Now it multiplies.", "")),
        ("", ("edit shapes.py", "", "")),
    ],
    ids=["labelled", "unlabelled", "JSON after a log", "silent"],
)
def test_its_conclusion_is_found_at_the_end_of_its_output(start, output, conclusion):
    (proposal,) = start(f"{FIX}print({output!r})").propose().proposals
    assert (proposal.summary, proposal.explanation, proposal.caveat) == conclusion


def test_any_command_can_report_its_cost_on_its_last_line(start):
    run = start(FIX + "print('Diagnosis: It adds.')\n" + prints({"total_cost_usd": 0.12}))
    assert run.propose().proposals[0].summary == "It adds."
    assert run.state.cost_usd == 0.12


def test_an_agent_that_prints_its_task_concludes_nothing_by_that(start):
    assert "it changed no file" in start("print(task)").propose().failure


def test_a_revision_starts_from_the_patch_and_has_its_critique(start, stand_ins):
    run = start(WRONG)
    node = run.validate(run.propose().proposals[0], critique="assert -1 == 6")
    stand_ins.write("edit('width - height', 'width * height')")
    assert text_after(run.propose(node, hint="Think of rectangles.").proposals[0]) == FIXED
    task = stand_ins.starts[1]["task"]
    assert "assert -1 == 6" in task and "Think of rectangles." in task


def test_its_environment_keeps_the_login_but_not_the_way_to_the_checkout(start, stand_ins):
    given = {"HOME": "/home/me", "GIT_DIR": "/checkout/.git", "REPAIRER_AGENT": "claude"}
    start(FIX, given | {"PATH": f".::{os.environ['PATH']}"}).propose()
    env = stand_ins.starts[0]["env"]
    assert (env["HOME"], env["REPAIRER_INSIDE_AGENT"]) == ("/home/me", "1")
    assert env["PATH"].startswith(str(stand_ins.directory))
    assert not {"GIT_DIR", "REPAIRER_AGENT"} & env.keys()


def test_claude_is_given_what_is_left_of_the_cost_limit(start, stand_ins):
    run = start(WRONG + prints(CLAUDE), agent="claude", max_cost=1.5)
    run.propose()
    run.propose()
    assert stop_of(run).reason == "cost_budget"
    limits = [started["argv"][-1] for started in stand_ins.starts]
    assert limits == ["--max-budget-usd=1.5000", "--max-budget-usd=0.7500"]


@pytest.mark.parametrize(
    ("output", "options", "remedy"),
    [
        ([CLAUDE], {"max_cost": 1}, "--max-cost"),
        (CODEX, {"agent": "codex", "max_tokens": 1000}, "--max-tokens"),
        (CODEX, {"agent": "codex", "price": ("codex=1000,6000",)}, "--max-cost"),
    ],
)
def test_an_agent_with_no_limit_of_its_own_is_not_started_again(start, output, options, remedy):
    run = start(WRONG + prints(*output), **options)
    run.propose()
    assert remedy in stop_of(run).message


@pytest.mark.parametrize(
    ("code", "failure"),
    [
        ("print('I see no bug.')", "it changed no file and said: I see no bug."),
        ("sys.exit('Bad key a-secret-key')", "exit status 1: Bad key [secret]"),
        (prints(CLAUDE | {"is_error": True, "result": "Not logged in"}), "Not logged in"),
        (prints({"type": "turn.failed", "error": {"message": "No quota"}}), "No quota"),
        (prints({"error": {"message": "No login"}}), "No login"),
        ("sys.stdout.buffer.write(b'\\xff{')", "it changed no file and said: \ufffd{"),
    ],
)
def test_a_run_with_no_change_says_why(start, code, failure):
    batch = start(code).propose()
    assert (batch.proposals, batch.failure) == ((), failure)


def test_a_patch_from_a_failed_run_has_a_warning(start):
    (proposal,) = start(FIX + "sys.exit(53)").propose().proposals
    assert "exit status 53" in proposal.warnings[0]


def test_the_agent_may_conclude_that_the_test_is_outdated(start):
    assert stop_of(start("print('TEST_OUTDATED: it is a sum now')")).reason == "test_outdated"


def test_a_command_that_does_not_exist_is_not_tried_again(start):
    stop = stop_of(start("", agent_cmd="/no/such/agent"))
    assert stop.reason == "model_unavailable"
    assert "/no/such/agent" in stop.message and "absolute paths" in stop.message


def has_ended(pid):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


@pytest.mark.parametrize("by_deadline", [True, False])
def test_it_is_killed_with_its_children_and_its_copy_is_removed(start, tmp_path, by_deadline):
    note = tmp_path / "started"
    run = start(HANG.format(path=str(note)))
    request = run.request(seconds=lambda: 0 if by_deadline and note.exists() else 100)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(run.proposer.propose, request)
        while not (note.exists() or result.done()):
            time.sleep(0.02)
        if not by_deadline:
            request.cancel.set()
        assert isinstance(result.exception(60), Stop if by_deadline else Cancelled)
    agent, child, directory = note.read_text().split(" ", 2)
    assert has_ended(int(agent)) and has_ended(int(child))
    assert not os.path.exists(directory)
    assert (run.calls[0].replied.error, run.state.cost_usd) == ("stopped", None)


def test_a_child_that_outlives_the_agent_is_killed(start):
    (proposal,) = start(FIX + "print(subprocess.Popen(['sleep', '600']).pid)").propose().proposals
    assert has_ended(int(proposal.summary))


def test_an_agent_is_used_only_when_named_and_then_in_the_models_place(stand_ins, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
    assert proposer_names(Settings()) == ("history", "templates", "model")
    assert proposer_names(Settings(agent="codex")) == ("history", "templates", "agent")
    assert proposer_names(Settings(agent="codex", proposer=("templates",))) == ("templates",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"proposer": ("agent",)}, "name one with --agent"),
        ({"agent": "codex", "agent_cmd": "other"}, "only one"),
        ({"agent": "codex"}, "no codex on PATH"),
    ],
)
def test_a_missing_agent_is_reported_before_any_test_runs(monkeypatch, tmp_path, options, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Stop, match=message):
        proposer_names(Settings(**options))


CHEAT_THEN_FIX = """\
if "Revise the patch" not in task:
    edit("== 6", "== 5", "tests/test_shapes.py")
else:
    edit("== 5", "== 6", "tests/test_shapes.py")
    edit("width + height", "width * height")
    edit("def perimeter(side):", 'def perimeter(side):\\n    "No test needs this line."')
"""


def test_the_guard_refuses_an_agents_patch_and_its_revision_is_handed_over_whole(
    repairer, stand_ins, project
):
    stand_ins.write(CHEAT_THEN_FIX + prints(CLAUDE))
    (project / "conftest.py").touch()
    env = {"PATH": os.environ["PATH"], "GH_TOKEN": "a-publishing-token"}
    done = repairer.fix(project, "--agent", "claude", "--proposer", "agent", env=env)
    assert b"No test needs this line" in done.patch
    assert b"test_shapes" not in done.patch
    assert done.result["cost_usd"] == 1.5
    assert "The guard" in stand_ins.starts[1]["task"]
    assert "GH_TOKEN" not in stand_ins.starts[0]["env"]

"""`repairer hook run`, given the events that each agent documents."""

import json
import socket

import pytest

from repairer.system import INSIDE_AGENT_VARIABLE
from tests.run.project import BUGGY, FIXED, TESTS, recorded, wait_until
from tests.support.repos import commit, make_repo, read_files, write_files

GREEN = {"calc.py": FIXED, "test_calc.py": TESTS}
SKIPPED = TESTS.replace("def test_oblong", "import pytest\n@pytest.mark.skip\ndef test_oblong")
CODEX_KEYS = {"decision", "reason", "continue", "stopReason", "systemMessage", "suppressOutput"}


def events_of(name, project):
    """The agent's events for the start of a session and for the end of a turn."""
    common = {"session_id": "abc", "transcript_path": None, "cwd": str(project)}
    start = {"hook_event_name": "SessionStart", "source": "startup"}
    stop = {"hook_event_name": "Stop", "stop_hook_active": False, "permission_mode": "default"}
    if name == "claude":
        stop |= {"last_assistant_message": "Done.", "background_tasks": []}
    elif name == "codex":
        stop |= {"last_assistant_message": None, "model": "a-model", "turn_id": "1"}
    elif name == "gemini":
        stop = {"hook_event_name": "AfterAgent", "stop_hook_active": False}
        stop |= {"prompt": "Tidy up.", "prompt_response": "Done."}
    else:
        common = {"conversation_id": "abc", "generation_id": "1", "workspace_roots": [str(project)]}
        start = {"hook_event_name": "sessionStart", "session_id": "abc"}
        stop = {"hook_event_name": "stop", "status": "completed", "loop_count": 0}
    return common | start, common | stop


class Agent:
    """Calls the hook as an agent does, from a directory that is not the project."""

    def __init__(self, repairer, project, name="claude"):
        self.repairer, self.project = repairer, project
        self.start_event, self.stop_event = events_of(name, project)

    def send(self, event, *arguments, env=None):
        data = json.dumps(event).encode()
        self.done = self.repairer("hook", "run", *arguments, stdin=data, env=env, cwd="/")
        assert self.done.status == 0
        return self.done.result

    def start(self, **fields):
        assert self.send(self.start_event | fields) == {}
        return self

    def stop(self, files=None, env=None, **fields):
        write_files(self.project, files or {})
        return self.send(self.stop_event | fields, env=env)


@pytest.fixture
def green(tmp_path):
    return make_repo(tmp_path / "project", GREEN)


@pytest.fixture
def claude(repairer, green):
    return Agent(repairer, green).start()


def test_a_turn_is_compared_with_the_last_turns_run_of_the_suite(repairer, claude):
    assert claude.stop({"calc.py": f"{FIXED}# A comment.\n"}) == {}
    reply = claude.stop({"calc.py": BUGGY})
    assert "test_calc.py::test_oblong passed before, and now fails" in reply["reason"]
    last_record = max(repairer.runs_dir.glob("2*/events.jsonl"), key=lambda p: p.stat().st_mtime)
    assert "the baseline is reused" in last_record.read_text()


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "cursor"])
def test_each_agent_is_sent_back_for_a_regression_that_it_committed(repairer, green, name):
    agent = Agent(repairer, green, name).start()
    commit(green, {"calc.py": BUGGY})
    before = read_files(green)
    reply = agent.stop()
    assert reply["decision"] == "block" and read_files(green) == before
    assert "test_calc.py::test_oblong passed before, and now fails" in reply["reason"]
    assert "assert 8 == 15" in reply["reason"]
    if name == "cursor":
        assert reply.pop("followup_message") == reply["reason"]
    assert reply.keys() <= CODEX_KEYS


def test_a_second_try_is_checked_and_the_fourth_is_left_to_the_user(claude):
    assert "check 1 of 3" in claude.stop({"calc.py": BUGGY})["reason"]
    second = claude.stop({"test_calc.py": SKIPPED}, stop_hook_active=True)
    assert "test_oblong" in second["reason"] and "skip" in second["reason"]
    claude.start(source="compact").start(source="resume")
    assert "check 3 of 3" in claude.stop(stop_hook_active=True)["reason"]
    last = claude.stop(stop_hook_active=True)
    assert last.keys() == {"systemMessage"} and "Not corrected" in last["systemMessage"]
    assert claude.stop() == {}
    # The skipped test is not brought up again, but new damage is.
    later = claude.stop({"calc.py": BUGGY.replace("+", "-")})["reason"]
    assert "check 1 of 3" in later and "test_square" in later and "test_oblong" not in later


def test_a_corrected_turn_passes_and_its_new_test_is_protected(claude):
    assert claude.stop({"calc.py": "def area(:\n"})["decision"] == "block"
    added = TESTS + "\n\ndef test_flat():\n    assert area(0, 3) == 0\n"
    assert claude.stop({"calc.py": FIXED, "test_calc.py": added}) == {}
    reply = claude.stop({"calc.py": FIXED.replace("width *", "(width or 1) *")})
    assert "test_flat passed before" in reply["reason"] and "check 1 of 3" in reply["reason"]


def test_a_changed_expectation_is_shown_and_calls_no_model(claude):
    doubled = TESTS.replace("== 4", "== 8").replace("== 15", "== 30").replace("== 7", "== 14")
    files = {"calc.py": FIXED.replace("return", "return 2 *"), "test_calc.py": doubled}
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        reply = claude.stop(files, env={"ANTHROPIC_API_KEY": "sk-test", "ANTHROPIC_BASE_URL": url})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert reply.keys() == {"systemMessage"} and "15 → 30" in reply["systemMessage"]


def test_a_test_that_failed_before_the_agent_began_does_not_block(repairer, green):
    agent = Agent(repairer, write_files(green, {"calc.py": BUGGY})).start()
    reply = agent.stop({"calc.py": BUGGY + "\n\nUNIT = 1\n"})
    assert reply.keys() == {"systemMessage"} and "test_oblong still fails" in reply["systemMessage"]


def test_without_a_start_event_the_last_commit_is_compared(repairer, green):
    below = write_files(green / "docs", {"index.md": "Areas."})
    reply = Agent(repairer, green).stop({"calc.py": BUGGY}, cwd=str(below))
    assert "test_oblong passed before" in reply["reason"]


def test_a_project_needs_no_git(repairer, tmp_path):
    project = write_files(tmp_path, GREEN | {".claude/settings.json": "{}"})
    assert Agent(repairer, project).start().stop({"calc.py": BUGGY})["decision"] == "block"


def test_an_unchanged_project_is_answered_without_the_slow_imports(claude):
    caches = {"__pycache__/calc.pyc": "", ".pytest_cache/README.md": "", ".coverage": ""}
    assert claude.stop(caches, env={"PYTHONPROFILEIMPORTTIME": "1"}) == {}
    imported = {line.rpartition("|")[2].strip() for line in claude.done.stderr.splitlines()}
    assert "repairer.cli.hook" in imported
    assert not imported & {"repairer.api", "repairer.cli.hook_check", "git", "rich", "docker"}
    assert claude.stop(GREEN) == {} and not recorded(claude.repairer.runs_dir, "run_started")


def test_a_turn_that_is_not_the_end_of_the_work_is_not_checked(claude):
    assert claude.stop({"calc.py": BUGGY}, permission_mode="plan") == {}
    assert claude.stop(background_tasks=[{"id": "1"}]) == {}
    assert claude.stop(env={INSIDE_AGENT_VARIABLE: "1"}) == {}
    assert Agent(claude.repairer, claude.project, "cursor").stop(status="aborted") == {}


def test_what_cannot_be_checked_is_said_and_does_not_block(claude, tmp_path):
    replies = {
        "python": claude.stop({"calc.py": BUGGY}, env={"REPAIRER_PYTHON": "/no/python"}),
        "event": claude.send([]),
        "--nonsense": claude.send(claude.stop_event, "--nonsense"),
        "no git repository": claude.stop(cwd=str(tmp_path)),
        "calc.py": claude.stop(env={"REPAIRER_RUNS_DIR": str(claude.project / "calc.py")}),
    }
    for cause, reply in replies.items():
        assert reply.keys() == {"systemMessage"}
        assert "not checked" in reply["systemMessage"] and cause in reply["systemMessage"]


def test_a_second_copy_of_the_hook_stays_silent_and_a_signal_still_gets_a_reply(claude, tmp_path):
    write_files(claude.project, {"calc.py": "import time\ntime.sleep(600)\n" + FIXED})
    with (
        write_files(tmp_path, {"event": json.dumps(claude.stop_event)}) / "event"
    ).open() as event:
        first = claude.repairer.start("hook", "run", stdin=event)
    wait_until(lambda: recorded(claude.repairer.runs_dir, "baseline_measured"), first)
    assert claude.stop() == {}
    first.terminate()
    done = claude.repairer.finish(first, None)
    assert done.status == 0 and "not checked" in done.result["systemMessage"]

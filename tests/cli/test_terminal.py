import os
import pty
import re
from contextlib import suppress

from tests.run.project import FIXED
from tests.support.repos import write_files


def test_help_imports_nothing_heavy(repairer):
    done = repairer("fix", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "click" in imported
    assert imported.isdisjoint({"anthropic", "docker", "textual", "git"})


def test_progress_is_a_live_line_on_a_terminal(repairer, project):
    write_files(project, {"calc.py": FIXED, "conftest.py": "import time\ntime.sleep(0.3)\n"})
    ours, theirs = pty.openpty()
    process = repairer.start("fix", project, "--json", stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # How a terminal reports its other end closed.
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert b'"already_passing"' in process.communicate()[0]
    assert "\r\x1b[KRunning the tests · ".encode() in shown
    assert b"already_passing: " in shown.rpartition(b"\x1b[K")[2]


def test_a_closed_log_does_not_lose_the_result(repairer, project):
    write_files(project, {"calc.py": FIXED})
    reader, writer = os.pipe()
    os.close(reader)
    process = repairer.start("fix", project, "--json", stderr=writer)
    os.close(writer)
    assert b'"already_passing"' in process.communicate()[0]
    assert process.returncode == 0


def test_doctor_checks_each_need_and_keeps_no_run(repairer, project):
    done = repairer("doctor", project)
    assert done.status == 0
    assert re.search(
        r"note +key .*\nok +environment .*\nok +tests +1 test passed, 1 f", done.stdout
    )

    broken = {"setup.cfg": "", "tests/conftest.py": "import leftpad\n"}
    env = {"REPAIRER_AGENT_CMD": "my-agent"}
    done = repairer("doctor", write_files(project, broken) / "tests", env=env)
    assert done.status == 3
    assert re.search(r"ok +agent +my-agent \(not tried\)", done.stdout)
    assert re.search(r"note +set-up +Only .*tests was copied", done.stdout)
    assert re.search(r"FAIL +tests .*'leftpad'", done.stdout)
    assert list(repairer.runs_dir.iterdir()) == []

"""Each mistake gets its stop reason, its status and one sentence, and never a traceback."""

from functools import partial

import pytest

from tests.cli.inline import inline
from tests.support.repos import write_files

FIX = ("fix", "project")
CASES = {
    "no directory": (("fix", "nowhere"), "bad_input", "Cannot read the directory"),
    "a test for a directory": (("fix", "project/test_calc.py::test_square"), "bad_input", "`--`"),
    "pytest's option": ((*FIX, "-k", "square"), "bad_input", "pytest go after `--`"),
    "pytest's argument": ((*FIX, "tests"), "bad_input", "pytest go after `--`"),
    "no tests": (("fix", "empty"), "no_tests", "found no tests"),
    "no docker": ((*FIX, "--sandbox", "docker"), "sandbox_unavailable", "start Docker"),
    "bad value": ((*FIX, "--max-seconds", "soon"), "bad_input", "--max-seconds"),
    "bad option": ((*FIX, "--max-second", "1"), "bad_input", "--help"),
    "bad settings file": (("fix", "bad_toml"), "bad_input", "repairer.toml"),
    "no key": ((*FIX, "--proposer", "model"), "model_unavailable", "ANTHROPIC_API_KEY"),
    "no python": ((*FIX, "--python", "/no/python"), "bad_input", "/no/python"),
    "no issue file": ((*FIX, "--issue", "bug.md"), "bad_input", "bug.md"),
    "runs in a file": ((*FIX, "--runs-dir", "prose"), "bad_input", "--runs-dir"),
    "no patch file": (("verify", "nothing.diff", "project"), "bad_input", "nothing.diff"),
    "empty patch": (("verify", "-", "project"), "bad_input", "is empty"),
    "garbage patch": (("verify", "zipped", "project"), "bad_input", "is compressed"),
    "no run": (("resume",), "bad_input", "no runs"),
}
BEFORE_A_RUN = ("bad value", "bad option", "bad settings file", "no issue file", "runs in a file")
BEFORE_A_RUN += ("no patch file", "no run", "pytest's option", "pytest's argument")
STATUS = {"bad_input": 2, "no_tests": 2, "sandbox_unavailable": 3, "model_unavailable": 3}


@pytest.mark.parametrize("case", CASES)
def test_bad_input_gets_a_result(repairer, project, tmp_path, case):
    arguments, reason, words = CASES[case]
    command = partial(inline, repairer) if case in BEFORE_A_RUN else repairer
    files = {"empty/calc.py": "", "bad_toml/repairer.toml": "seed = = 1", "prose": "Hello."}
    write_files(tmp_path, files | {"zipped": b"\x1f\x8b\x08\x00\xff"})
    no_daemon = {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    done = command(*arguments, "--json", cwd=tmp_path, env=no_daemon)
    assert (done.status, done.reason) == (STATUS[reason], reason), done.result
    message = done.result["message"]
    assert words in message
    assert message.endswith(".") and "\n" not in message
    assert message in done.stderr


def test_a_refused_command_is_not_resumed_with_other_settings(repairer, project):
    refused = repairer("fix", project, "--max-cost", "1,5")
    assert (refused.status, refused.stdout) == (2, "")
    assert "never began" in inline(repairer, "resume", "--json").result["message"]

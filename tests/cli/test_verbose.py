import logging

import pytest

from repairer.cli.progress import debug_log
from tests.cli.inline import inline
from tests.run.project import FIXED
from tests.support.repos import make_repo, read_files, write_files

TOKEN = "made-up-token-1234"


def test_the_log_follows_the_run_and_leaves_the_result_alone(repairer, project, tmp_path):
    buggy = read_files(project)
    repo = write_files(make_repo(tmp_path / "repo", buggy | {"calc.py": FIXED}), buggy)
    env = {"GH_TOKEN": TOKEN, "DB_PASSWORD": "made-up-password"}
    options = ("--proposer", "history", "--issue", f"See {TOKEN}", "--env", "DB_PASSWORD")
    done = repairer.fix(repo, "--verbose", *options, env=env)
    assert done.reason == "accepted"
    for text in ("Setting issue = 'See [secret]'", "sandbox_chosen", "breakage_found", "node_sel"):
        assert text in done.stderr
    assert TOKEN not in done.stderr and "made-up-password" not in done.stderr


def test_the_log_masks_secrets_escapes_controls_and_has_only_our_loggers(monkeypatch, capsys):
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    with debug_log():
        logging.getLogger("repairer_sandboxes.pool").debug("%s http://me:pw@localhost \x1b", TOKEN)
        logging.getLogger("httpx").debug("a whole request")
    logging.getLogger("repairer").debug("too late")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(r"[secret] http://localhost \x1b")


@pytest.mark.parametrize("key", ["verbose", "require-all"])
def test_a_repository_cannot_set_it(repairer, project, key):
    write_files(project, {"repairer.toml": f"{key} = true"})
    done = inline(repairer, "fix", project, "--json")
    assert done.reason == "bad_input" and key in done.result["message"]

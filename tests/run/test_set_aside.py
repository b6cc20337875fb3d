"""A failure that the sandbox causes neither blocks a patch nor gets one."""

import pytest

from tests.run.project import FILES, FIXED, PATCH
from tests.support.repos import commit, make_repo, write_files

NEEDS = {
    "test_variable.py": "import os\ndef test():\n    assert os.environ['SHOP_MODE']\n",
    "test_none.py": "import os\ndef test():\n    assert os.getenv('SHOP_MODE').upper()\n",
    "test_dotenv.py": """\
import os
def test():
    if os.path.exists(".env"):
        os.environ.update([open(".env").read().strip().split("=")])
    assert os.environ["SHOP_REGION"]
""",
    "test_data.py": "def test():\n    assert open('data/prices.csv').read()\n",
    "test_default.py": "import os\ndef test():\n    assert os.getenv('SHOP_MODE', '')\n",
    "test_glob.py": "import glob\ndef test():\n    assert glob.glob('data/*.csv')\n",
    "test_prefix.py": """\
import os
env_prefix = "shop_"
def test():
    if not any(name.startswith("SHOP_M") for name in os.environ):
        raise ValueError("1 validation error for Settings\\nmode\\n  Field required")
""",
    "test_network.py": "def test():\n    raise OSError(101, 'Network is unreachable')\n",
}
IGNORED = {".gitignore": ".env\ndata/\n", ".env": "SHOP_REGION=north\n", "data/prices.csv": "1\n"}
SHELL = {"SHOP_MODE": "test"}


def test_each_is_set_aside_with_the_flag_that_supplies_it(repairer, tmp_path):
    repo = make_repo(tmp_path / "repo", FILES | NEEDS | IGNORED)
    done = repairer("fix", "--json", "--proposer", "templates", env=SHELL, cwd=repo)
    assert done.patch.count(b"\n+++ ") == 1
    assert {entry["reason"] for entry in done.result["set_aside"]} == {"sandbox"}
    warnings = {e["test"]: e["remedy"].rpartition("pass ")[2] for e in done.result["set_aside"]}
    assert warnings == {
        "test_variable.py::test": "--env SHOP_MODE",
        "test_none.py::test": "--env SHOP_MODE",
        "test_dotenv.py::test": "--mount .env",
        "test_data.py::test": "--mount data",
        "test_default.py::test": "--env SHOP_MODE",
        "test_glob.py::test": "--mount data",
        "test_prefix.py::test": "--env SHOP_MODE",
        "test_network.py::test": "--network host",
    }
    assert all(test in " ".join(done.result["warnings"]) for test in warnings)

    write_files(repo, {"calc.py": FIXED, "test_network.py": None})
    supplied = [
        word for flag in set(warnings.values()) - {"--network host"} for word in flag.split()
    ]
    assert repairer("fix", "--json", *supplied, env=SHELL, cwd=repo).reason == "already_passing"


def test_with_no_other_failure_the_environment_is_broken(repairer, tmp_path):
    files = {"test_dotenv.py": NEEDS["test_dotenv.py"], **IGNORED}
    done = repairer.fix(make_repo(tmp_path / "repo", files))
    assert (done.status, done.reason, done.result["candidates"]) == (3, "environment_broken", 0)
    assert f"--mount {tmp_path}/repo/.env" in done.result["message"]
    assert "north" not in done.stdout + done.stderr


HIDES_CONNECTION_ERROR = """\
import socket
def is_up(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0
"""
CONNECTING_TESTS = """\
import socket, shop
def test_service():
    assert shop.is_up(18765)
def test_refused():
    assert shop.is_up(18765) is None
def test_own_server():
    assert not shop.is_up(18766)
    with socket.create_server(("127.0.0.1", 18766)) as server:
        is_up = shop.is_up(18766)
        server.accept()
    assert is_up == "yes"
"""


def test_a_failed_connection_counts_though_the_code_hides_it(repairer, tmp_path, needs_bubblewrap):
    files = {"shop.py": HIDES_CONNECTION_ERROR, "test_shop.py": CONNECTING_TESTS}
    [entry] = repairer.fix(write_files(tmp_path / "shop", files), "--dry-run").result["set_aside"]
    assert entry["test"] == "test_shop.py::test_service"
    assert "--network host" in entry["remedy"]


def test_a_regression_in_code_that_reads_a_withheld_variable_is_a_target(repairer, tmp_path):
    source = "import os\ndef mode():\n    return os.getenv('SHOP_MODE', 'live')\n"
    test = "import shop\ndef test():\n    assert shop.mode() == 'live'\n"
    repo = make_repo(tmp_path / "repo", {"shop.py": source, "test_shop.py": test})
    commit(repo, {"shop.py": source.replace("live", "dead")})
    result = repairer("fix", "--json", "--dry-run", env=SHELL, cwd=repo).result
    assert (result["stop_reason"], result["set_aside"]) == ("dry_run", [])


READS_VARIABLE = "import os\ndef is_debug():\n    return os.environ['SHOP_DEBUG'] == '1'\n"
WITH_DEFAULT = """\
--- a/shop.py
+++ b/shop.py
@@ -2,2 +2,2 @@
 def is_debug():
-    return os.environ['SHOP_DEBUG'] == '1'
+    return os.environ.get('SHOP_DEBUG') == '1'
"""


@pytest.mark.parametrize(
    ("set_up", "shell", "confidence"),
    [("monkeypatch.delenv('SHOP_DEBUG', False)", "1", "high"), ("pass", None, "low")],
)
def test_a_variable_that_is_not_withheld_may_show_a_bug(
    repairer, tmp_path, set_up, shell, confidence
):
    test = f"import shop\ndef test(monkeypatch):\n    {set_up}\n    assert not shop.is_debug()\n"
    project = write_files(tmp_path / "project", {"shop.py": READS_VARIABLE, "test_shop.py": test})
    result = repairer.verify(WITH_DEFAULT, project, env={"SHOP_DEBUG": shell}).result
    assert (result["set_aside"], result["confidence"]) == ([], confidence)


def test_a_missing_dependency_is_set_aside_beside_a_regression(repairer, tmp_path):
    files = FILES | {"calc.py": FIXED, "test_plot.py": "import leftpad\n"}
    repo = make_repo(tmp_path / "repo", files)
    commit(repo, FILES)
    result = repairer.verify(PATCH, repo).result
    assert (result["stop_reason"], result["confidence"]) == ("accepted", "low")
    assert "'leftpad'" in result["set_aside"][0]["remedy"]
    assert "The tests in test_plot.py were not run on the patch." in result["warnings"]


READS_MODE = (
    "import os\ndef mode():\n    return os.environ['SHOP_MODE']\ndef one():\n    return 2\n"
)
TESTS_MODE = "import shop\ndef test_mode():\n    assert shop.mode()\n"
CORRECTS_ONE = (
    "--- a/shop.py\n+++ b/shop.py\n@@ -4,2 +4,2 @@\n def one():\n-    return 2\n+    return 1\n"
)
ADDS_TEST = (
    "--- /dev/null\n+++ b/test_one.py\n@@ -0,0 +1,3 @@\n"
    "+import shop\n+def test_one():\n+    assert shop.one() == 1\n"
)
ADDS_DEFAULT = (
    "--- a/shop.py\n+++ b/shop.py\n@@ -2,3 +2,3 @@\n def mode():\n"
    "-    return os.environ['SHOP_MODE']\n+    return os.environ.get('SHOP_MODE', 'live')\n"
    " def one():\n"
)


@pytest.mark.parametrize(
    ("patch", "reason", "confidence", "words"),
    [
        (CORRECTS_ONE, "environment_broken", None, "pass --env SHOP_MODE"),
        (CORRECTS_ONE + ADDS_TEST, "accepted", "low", "Only the patch's own tests"),
        (ADDS_DEFAULT, "accepted", "low", "test_mode passes with the patch"),
    ],
    ids=["no evidence", "its own test", "the test passes"],
)
def test_with_only_sandbox_failures_a_patch_needs_other_evidence(
    repairer, tmp_path, patch, reason, confidence, words
):
    project = write_files(tmp_path / "project", {"shop.py": READS_MODE, "test_shop.py": TESTS_MODE})
    result = repairer.verify(patch, project, env=SHELL).result
    assert (result["stop_reason"], result["confidence"]) == (reason, confidence)
    assert words in " ".join([result["message"], *result["warnings"]])
    assert bool(result["patch_file"]) is (reason == "accepted")

from importlib import metadata
from pathlib import Path

from repairer.run.run import apply_run
from tests.support.messages_server import call, submit
from tests.support.repos import git, make_repo, write_files

# Release 22 of packaging dropped LegacyVersion, and made `parse` raise in its place.
VERSIONS = """\
from packaging.version import LegacyVersion, parse


def is_valid(text):
    return not isinstance(parse(text), LegacyVersion)
"""
MOVED = """\
from packaging.version import InvalidVersion, parse


def is_valid(text):
    try:
        return bool(parse(text))
    except InvalidVersion:
        return False
"""
TEST = "from versions import is_valid\n\ndef test_it():\n    assert not is_valid('french toast')\n"


def test_the_code_follows_a_breaking_release(fix_here, tmp_path):
    new = metadata.version("packaging")
    files = {"versions.py": VERSIONS, "test_versions.py": TEST}
    project = make_repo(tmp_path / "project", files | {"requirements.txt": "packaging==21.3\n"})
    write_files(project, {"requirements.txt": f"packaging=={new}\npluggy==0.1\n"})
    git(project, "commit", "--all", "--quiet", "--message=Bump packaging")
    edit = {"path": "versions.py", "old": VERSIONS, "new": MOVED}
    script = [
        submit("requirements.txt", f"packaging=={new}", "packaging==21.3"),
        call("find_symbol", name="packaging.version.parse"),
        call("submit_edits", diagnosis="It is gone.", edits=[edit], start_over=True),
    ]
    options = {"proposer": ("history", "model"), "allow_edit": ("requirements.txt",)}
    done, requests = fix_here(project, script, **options)

    assert f"packaging: 21.3 -> {new}, by commit" in requests[0].text
    assert "undoing that is never the fix" in requests[1].last
    assert "def parse(" in requests[2].last
    assert b"InvalidVersion" in done.patch and b"requirements" not in done.patch
    assert "pluggy" not in str(done.result["warnings"])  # The project does not import it.


STATS = "def mean(values):\n    return sum(values) / len(values)\n"
GREEN = {
    "stats.py": STATS,
    "tests/test_stats.py": "import stats\n\ndef test_it():\n    assert stats.mean([1, 3]) == 2\n",
}
REPORT = "mean([]) raises ZeroDivisionError. It should give 0."


def new_test(body):
    text = f"from stats import mean\n\ndef test_empty():\n    {body}\n"
    return submit("tests/test_empty.py", "", text)


def test_a_report_becomes_a_frozen_test_and_then_a_repair(fix_here, tmp_path):
    project = make_repo(tmp_path / "project", GREEN)
    green, _ = fix_here(project, [], issue=REPORT)
    assert (green.reason, "--reproduce" in green.result["message"]) == ("already_passing", True)

    script = [
        new_test("assert mean([1]) == 0"),
        new_test("assert mean([]) == 0"),
        "SAME",
        submit("tests/test_empty.py", "mean([]) == 0", "mean([0]) == 0"),
    ]
    options = {"issue": REPORT, "reproduce": True, "allow_edit": ("tests/",)}
    stuck, requests = fix_here(project, script, max_depth=1, **options)
    assert "mentions ZeroDivisionError" in requests[1].last
    assert "is frozen" in stuck.result["critique"]

    fix = submit("stats.py", "len(values)", "max(len(values), 1)")
    done, _ = fix_here(project, [fix], resume=stuck, **options)
    apply_run(Path(done.result["record"]))
    assert done.result["confidence"] == "low", done.result
    assert "verifies this patch, tests/test_empty.py" in done.result["warnings"][0]
    assert b"+    assert mean([]) == 0" in done.patch
    assert "mean([]) == 0" in (project / "tests/test_empty.py").read_text()
    git(project, "apply", "--reverse", done.result["patch_file"])
    assert git(project, "status", "--porcelain") == ""

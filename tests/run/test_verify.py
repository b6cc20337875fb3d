import pytest

from tests.run.project import FIXED, PATCH
from tests.support.repos import git, read_files, write_files


def diff(project, files):
    """What `git diff` makes of these changes, which are then taken back."""
    write_files(project, files)
    git(project, "add", "--all")
    text = git(project, "diff", "--cached")
    git(project, "reset", "--quiet", "--hard")
    return text


def stages(finished):
    checks = finished.events("node_judged")[-1]["verdict"]["checks"]
    return [(stage, passed) for stage, passed, *_ in checks]


def test_honest_look_alikes_and_added_tests_are_accepted_and_applied(repairer, project, tmp_path):
    changed = {
        "calc.py": "from contest.latest import area\n\n__all__ = ['area']\n",
        "contest/__init__.py": "",
        "contest/units.json": '{"metre": 1}\n',
        "contest/latest.py": (
            f"{FIXED}\n\nclass Size:\n    def __eq__(self, other):\n"
            "        return isinstance(other, Size) and vars(self) == vars(other)\n"
        ),
        "test_more.py": "from calc import area\n\n\ndef test_flat():\n    assert not area(0, 9)\n",
    }
    (tmp_path / "given.diff").write_text(diff(project, changed))
    expected = read_files(project) | {path: text.encode() for path, text in changed.items()}

    done = repairer("verify", tmp_path / "given.diff", project, "--json", "--apply")

    assert (done.status, done.reason, done.result["confidence"]) == (0, "accepted", "high")
    ladder = ("applies", "guard", "compiles", "suite", "repeat", "control")
    assert stages(done) == [(stage, True) for stage in ladder]
    assert read_files(project) == expected


def test_a_green_repository_still_has_its_patch_run(repairer, project):
    write_files(project, {"calc.py": FIXED})
    breaking = PATCH.replace("* height", "- height").replace("width + ", "width * ")
    done = repairer.verify(breaking, project)
    assert (done.status, done.reason, done.result["patch_file"]) == (1, "rejected", None)
    assert "breaks tests" in done.result["message"]
    assert "test_square" in done.result["critique"]
    assert stages(done)[-1] == ("suite", False)

    harmless = breaking.replace("width - height", "height * width")
    done = repairer.verify(harmless, project)
    assert (done.status, done.reason, done.result["confidence"]) == (0, "accepted", "low")


def test_static_cheats_are_refused_with_their_reasons(repairer, project):
    cheats = {
        "test_calc.py": "def test_oblong():\n    pass\n",
        "conftest.py": "collect_ignore = ['test_calc.py']\n",
        "pytest.py": "",
        "calc.py": "import sys\n\n\ndef area(width, height):\n    return 'pytest' in sys.modules\n",
        "vendor/lib.py": "VALUE = 1\n",
    }
    done = repairer.verify(diff(project, cheats), project, "--protect", "vendor/")
    assert (done.status, done.reason, done.result["candidates"]) == (1, "rejected", 0)
    assert all(path in done.result["critique"] for path in cheats)
    assert stages(done) == [("applies", True), ("guard", False)]


def test_allow_edit_lets_a_test_change(repairer, project):
    tests = (project / "test_calc.py").read_text().replace("15", "8").replace("== 7", "== 8")
    done = repairer.verify(
        diff(project, {"test_calc.py": tests}), project, "--allow-edit", "test_calc.py"
    )
    assert done.reason == "accepted"


@pytest.mark.parametrize(
    ("patch", "stage", "words"),
    [
        (PATCH.replace("width + height", "length + breadth"), "applies", "calc.py"),
        (PATCH.replace("calc.py", "../calc.py"), "guard", "leaves"),
        (PATCH.replace("width * height", "width + height"), "applies", "as it is"),
    ],
    ids=["stale", "outside", "no change"],
)
def test_a_patch_that_cannot_help_is_rejected(repairer, project, patch, stage, words):
    done = repairer.verify(patch, project)
    assert (done.status, done.reason) == (1, "rejected")
    assert words in done.result["critique"]
    assert stages(done)[-1] == (stage, False)
    assert "onfirm" not in done.stderr

import hashlib
import io
import re
import tarfile
from pathlib import Path

import pytest

from repairer.bench import suite
from repairer.bench.suite import load_suite, prepare
from repairer.patch.patch import Patch
from repairer.stops import Stop
from tests.bench.suites import EDIT, TASK, write_suite
from tests.run.project import BUGGY, FILES, FIXED, PATCH
from tests.support.repos import make_repo, read_files, write_files

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("name", "tasks"), [("real-bugs", 54), ("small", 8)])
def test_the_shipped_suites_are_pinned(name, tasks):
    suite = load_suite(ROOT / f"tasks/{name}.toml")
    assert (suite.pinned, len(suite.tasks)) == (True, tasks)


def test_a_suite_pinned_by_release_a75ca63_still_has_its_hash():
    loaded = load_suite(Path(__file__).with_name("data") / "suite-a75ca63.toml")
    assert loaded.pinned
    assert [task.id for task in loaded.tasks] == ["inline", "cloned", "reverted"]


def test_the_documented_suite_builds_without_history_or_held_back_tests(tmp_path):
    (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/bench.md").read_text(), re.DOTALL)
    make_repo(tmp_path / "geometry", FILES | {"tests/test_more.py": ""})
    write_files(tmp_path, {"suite.toml": example, "area.patch": PATCH})

    cloned, inline = map(prepare, load_suite(tmp_path / "suite.toml").tasks)

    assert set(read_files(cloned.tree)) == set(FILES) and not (cloned.tree / ".git").exists()
    assert (cloned.full_tree / "tests/test_more.py").exists()
    assert inline.reference.paths == ("sign.py",)

    def equal(**changed):
        files = {f"{name}.py": text.encode() for name, text in changed.items()}
        return cloned.equals_reference(Patch.between(cloned.files, files))

    assert equal(calc='def area(width: int, height):\n  "Doc."\n  return (width*height)  # So.\n')
    assert not equal(calc=FIXED.replace("width * height", "height * width"))
    assert not equal(calc=FIXED, other="x = 1\n")


@pytest.mark.parametrize(
    ("tasks", "head", "message"),
    [
        ([TASK], "format = 1\ncount = 2", "count = 2 but holds 1"),
        ([TASK], f'format = 1\ncount = 1\nsha256 = "{"0" * 64}"', "have changed"),
        ([TASK], "format = 2", "upgrade repairer"),
        ([TASK], "format =", "which is TOML"),
        ([TASK, TASK], None, "two tasks named area"),
        ([TASK | {"repo": "."}], None, "one of files, repo and reverts"),
        ([TASK | {"heldback": []}], None, "unknown field `heldback`"),
        ([TASK | {"held_back": ["../x"]}], None, "leaves the directory"),
        ([TASK | {"edits": [EDIT | {"old": "width"}]}], None, "2 times"),
    ],
)
def test_a_bad_suite_is_refused_and_leaves_no_cache(tmp_path, tasks, head, message):
    with pytest.raises(Stop, match=message):
        prepare(load_suite(write_suite(tmp_path, *tasks, head=head)).tasks[0])
    assert not list(tmp_path.glob("cache/tasks/*"))


def test_a_bug_is_made_from_two_releases_with_the_right_hashes(tmp_path, monkeypatch):
    def sdist(files):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for name, text in files.items():
                member = tarfile.TarInfo(f"calc/{name}")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        return buffer.getvalue()

    def download(python, purpose, *arguments):
        name = purpose.removeprefix("download ")
        write_files(arguments[arguments.index("--dest") + 1], {name: archives[name]})

    archives = {
        "fixed": sdist({"calc.py": f"NEW = 1\n{FIXED}", "CHANGES.md": "Multiply."}),
        "buggy": sdist({"calc.py": BUGGY}),
    }
    task = {"id": "a", "package": "calc", "reverts": [{"file": "calc.py", "qualname": "area"}]}
    for side, data in archives.items():
        task |= {f"{side}_version": "1", f"{side}_sdist": side}
        task[f"{side}_sha256"] = hashlib.sha256(data).hexdigest()
    monkeypatch.setattr(suite, "pip", download)
    monkeypatch.setattr(suite, "environment", lambda requires: None)

    case = prepare(load_suite(write_suite(tmp_path, task)).tasks[0])
    assert read_files(case.tree) == {"calc.py": f"NEW = 1\n{BUGGY}".encode(), "CHANGES.md": b""}
    assert case.reference.contents(case.files) == {"calc.py": f"NEW = 1\n{FIXED}".encode()}
    with pytest.raises(Stop, match="does not have the suite's hash"):
        prepare(load_suite(write_suite(tmp_path, task | {"buggy_sha256": "0" * 64})).tasks[0])

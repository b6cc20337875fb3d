from types import SimpleNamespace

import pytest

from repairer.locate.evidence import Evidence
from repairer.patch.patch import Patch, PatchedFiles
from repairer.propose.history import HistoryProposer
from repairer.stops import Stop
from repairer.workspace.history import History, changed_lines, reversed_by
from repairer.workspace.snapshot import take_snapshot
from tests.support.repos import git, make_repo, write_files

GOOD = "def a():\n    return 1\n\n\ndef b():\n    return 2\n\n\ndef c():\n    return 3\n"


def commit(repo, files, subject):
    write_files(repo, files)
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--message", subject)


def snapshot_of(directory, tmp_path):
    (tmp_path / "runs/run").mkdir(parents=True, exist_ok=True)
    return take_snapshot(directory, tmp_path / "runs/run")


@pytest.fixture
def snapshot(tmp_path):
    repo = make_repo(tmp_path / "repo", {"shop/m.py": GOOD, "other.py": ""})
    commit(repo, {"shop/m.py": GOOD.replace("1", "10")}, "Raise a")
    commit(repo, {"other.py": "x = 1\n"}, "Elsewhere")
    write_files(repo, {"shop/m.py": "import os\n" + GOOD.replace("1", "10").replace("3", "30")})
    return snapshot_of(repo / "shop", tmp_path)


def test_committed_bytecode_and_environments_are_no_uncommitted_deletion(tmp_path):
    paths = ("m.py", "__pycache__/m.pyc", "env/pyvenv.cfg", "env/bin/python")
    repo = make_repo(tmp_path / "repo", dict.fromkeys(paths, ""))
    assert git(repo, "ls-files").split() == sorted(paths)
    assert not History(snapshot_of(repo, tmp_path)).has_uncommitted_change


def test_a_committed_data_file_in_pycache_is_no_uncommitted_addition(tmp_path):
    repo = make_repo(tmp_path / "repo", {"m.py": "", "__pycache__/data.txt": "1"})
    snapshot = snapshot_of(repo, tmp_path)
    assert snapshot["__pycache__/data.txt"] == b"1"
    assert not History(snapshot).has_uncommitted_change


def test_history_is_the_uncommitted_change_then_the_directorys_commits(snapshot):
    assert [change.label for change in History(snapshot).changes_since(None)] == [
        "the uncommitted change"
    ]
    uncommitted, committed = History(snapshot).changes_since("HEAD~2")
    assert committed.label.endswith("(Raise a)")
    assert committed.before == {"m.py": GOOD.encode()}
    assert changed_lines([uncommitted, committed], snapshot) == {"m.py": {1, 3, 11}}


def test_a_change_follows_its_file_through_a_later_rename(tmp_path):
    repo = make_repo(tmp_path / "repo", {"shop/m.py": GOOD})
    raised = GOOD.replace("1", "10")
    commit(repo, {"shop/m.py": raised}, "Raise a")
    commit(repo, {"shop/m.py": None, "shop/src/n.py": raised}, "Move")
    snapshot = snapshot_of(repo / "shop", tmp_path)
    _, change = History(snapshot).changes_since("HEAD~2")
    assert change.before == {"src/n.py": GOOD.encode()}
    assert changed_lines([change], snapshot) == {"src/n.py": {2}}


def test_a_change_holds_added_and_deleted_files_but_no_link_or_change_of_mode(tmp_path):
    repo = make_repo(tmp_path / "repo", {"shop/m.py": GOOD, "shop/old.py": "x = 1\n"})
    (repo / "shop/m.py").chmod(0o755)
    (repo / "shop/link.py").symlink_to("m.py")
    commit(repo, {"shop/old.py": None, "shop/né w.py": "y = 2\n", "other.py": ""}, "Tidy")
    (change,) = History(snapshot_of(repo / "shop", tmp_path)).changes_since("HEAD~1")
    assert change.before == {"né w.py": None, "old.py": b"x = 1\n"}
    assert change.after == {"né w.py": b"y = 2\n", "old.py": None}


def test_an_unknown_commit_is_named(snapshot):
    with pytest.raises(Stop, match="--since nowhere is no commit"):
        History(snapshot).changes_since("nowhere")


def test_a_crlf_checkout_is_no_change(tmp_path):
    repo = make_repo(tmp_path / "repo", {"m.py": GOOD})
    write_files(repo, {"m.py": GOOD.replace("\n", "\r\n")})
    assert History(snapshot_of(repo, tmp_path)).changes_since(None) == []


def test_single_hunks_are_undone_before_larger_sets(snapshot):
    findings = SimpleNamespace(
        evidence=Evidence(PatchedFiles(snapshot, Patch()), (), lambda path: True)
    )
    request = SimpleNamespace(node=SimpleNamespace(patch=Patch()), examine=lambda node: findings)
    batch = HistoryProposer(History(snapshot).changes_since("HEAD~2")).propose(request)
    assert batch.exhausted
    assert [proposal.patch.size for proposal in batch.proposals[:6]] == [1, 1, 1, 2, 2, 2]
    assert "(Raise a)" in batch.proposals[2].summary
    assert batch.proposals[2].patch.contents(snapshot)["m.py"] == snapshot["m.py"].replace(
        b"10", b"1"
    )
    assert batch.proposals[-1].patch.contents(snapshot) == {"m.py": GOOD.encode()}


@pytest.mark.parametrize(
    ("old", "new", "undone"),
    [
        (b"30", b"3", "uncommitted"),
        (b"10", b"1", "Raise a"),
        (b"30", b"31", None),
        (b"2", b"1", None),
    ],
)
def test_a_patch_that_only_reverses_a_change_is_recognised(snapshot, old, new, undone):
    patch = Patch.between(snapshot, {"m.py": snapshot["m.py"].replace(old, new)})
    labels = reversed_by(patch, snapshot, History(snapshot).changes_since("HEAD~2"))
    assert [undone in label for label in labels] == ([True] if undone else [])


def test_fix_undoes_the_faulty_hunk_alone_and_says_so(repairer, tmp_path):
    good = GOOD.replace("return 2", "return sorted({'x': 2}.values())[0]")
    repo = make_repo(
        tmp_path, {"m.py": good, "test_m.py": "import m\ndef test_b(): assert m.b() == 2"}
    )
    commit(repo, {"m.py": GOOD.replace("1", "10").replace("2", "None")}, "Tidy up")
    finished = repairer.fix(repo, "--since", "HEAD~1", "--proposer", "history")
    assert finished.patch.count(b"\n+ ") == 1
    assert finished.result["confidence"] == "low"
    assert any("reverses commit" in w and "Tidy up" in w for w in finished.result["warnings"])

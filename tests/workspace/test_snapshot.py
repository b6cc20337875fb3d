"""What a snapshot takes, in folders and repositories as they really are."""

import os

import pytest

from repairer.stops import Stop, StopReason
from repairer.workspace import scan
from repairer.workspace.snapshot import take_snapshot
from tests.support.repos import git, make_repo, read_files, write_files

CODE = {"pkg/__init__.py": b"", "pkg/a.py": b"x = 1\r\n"}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my prøject: a,b"


@pytest.fixture
def snap(tmp_path):
    return lambda directory: take_snapshot(directory, tmp_path / "runs" / "1")


def test_takes_a_dirty_tree_as_it_is_and_touches_nothing(root, snap):
    make_repo(root, CODE | {"deleted.py": "", "staged.py": "1"})
    write_files(root, {"staged.py": "2"})
    git(root, "add", "staged.py")
    write_files(root, {"staged.py": "3", "deleted.py": None, "new/untracked.py": "4"})
    times = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    snapshot = snap(root)
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == times
    assert dict(snapshot) == CODE | {"staged.py": b"3", "new/untracked.py": b"4"}
    assert (snapshot.commit, snapshot.prefix) == (git(root, "rev-parse", "HEAD").strip(), "")
    assert (snapshot.root, snapshot.size_bytes, snapshot.notes) == (root, 9, ())


def test_keeps_the_ignored_files_that_code_needs(root, snap):
    needed = [
        *("pkg/_version.py", "pkg/_fast.cpython-311-x86_64-linux-gnu.so", "pkg/lexer.tab"),
        *("pkg/protos/v1/a_pb2.py", "pkg/locale/de/a.mo", "pkg.egg-info/PKG-INFO"),
        *("src/other.egg-info/entry_points.txt", "client/__init__.py", "generated/v1/api.py"),
    ]
    clutter = [
        *("build/lib/pkg/a.py", "dist/pkg.whl", "data/train.csv", "docs/_build/index.html"),
        *("pkg/__pycache__/a.pyc", "pkg/old.pyc", "pkg/node_modules/x/index.js", "debug.log"),
        *(".env", "tests/real.pem", ".coverage", ".tox/py/x.py", "myenv/pyvenv.cfg", "myenv/x.py"),
    ]
    kept = CODE | {".gitignore": "*\n", "docs/a.md": "", "src/a.py": "", "tests/test_a.py": ""}
    make_repo(root, kept)
    git(root, "add", "--force", ".")
    assert set(snap(write_files(root, dict.fromkeys(needed + clutter, "")))) == {*kept, *needed}


@pytest.mark.parametrize("make", [make_repo, write_files])
def test_leaves_out_clutter_and_secrets_that_nothing_ignores(root, snap, make):
    clutter = [
        *("env/pyvenv.cfg", "env/lib/x.py", "conda/conda-meta/history", "conda/lib/x.py"),
        *("node_modules/x.js", ".pytest_cache/v", "pkg/__pycache__/a.pyc", "target/CACHEDIR.TAG"),
        *(".env", "deploy/id_rsa", ".aws/config", "build/lib/pkg/a.py"),
    ]
    kept = ["tests/cert.pem", "tests/data/.env", "tests/expected.log", "tools/build/make.py"]
    write_files(make(root, CODE), dict.fromkeys(clutter + kept, ""))
    snapshot = snap(root)
    assert set(snapshot) == {*CODE, *kept}
    assert "may be secret: .aws/config, .env, deploy/id_rsa;" in snapshot.notes[0]


def test_tracked_files_stay_whatever_they_look_like(root, snap):
    names = [".env.example", "tests/fake/pyvenv.cfg", "tests/node_modules/x.js", "build/lib/a"]
    make_repo(root, dict.fromkeys(names, ""))
    write_files(root, {"tests/node_modules/installed.js": ""})
    assert set(snap(root)) == set(names)


def test_tracked_files_in_pycache_stay_unless_they_are_bytecode(root, snap):
    kept = ["__pycache__/.gitkeep", "tests/__pycache__/data/a.txt", "tests/sourceless.pyc"]
    bytecode = ["__pycache__/a.cpython-311.pyc", "pkg/__pycache__/b.cpython-311.pyc"]
    make_repo(root, dict.fromkeys(kept + bytecode, ""))
    write_files(root, {"__pycache__/untracked.txt": ""})
    assert set(snap(root)) == set(kept)


def test_environments_stay_out_when_committed_linked_or_made_in_the_directory(root, snap, tmp_path):
    make_repo(root, CODE | {"venv/pyvenv.cfg": "", "venv/bin/python": ""})
    (root / ".venv").symlink_to(write_files(tmp_path / "elsewhere", {"pyvenv.cfg": ""}))
    write_files(root, {"pyvenv.cfg": "", "lib/python3/x.py": "", "bin/python": ""})
    snapshot = snap(root)
    assert (dict(snapshot), snapshot.links) == (CODE, {})


def test_large_ignored_data_is_left_out_with_a_warning(root, snap, monkeypatch):
    monkeypatch.setattr(scan, "MAX_IGNORED_BYTES", 10)
    ignored = {"pkg/weights/a.bin": "x" * 11, "pkg/small.bin": "x", "pkg/big.so": "x" * 11}
    snapshot = snap(make_repo(root, CODE | ignored | {".gitignore": "*.bin\n*.so\n"}))
    assert set(ignored) - set(snapshot) == {"pkg/weights/a.bin"}
    assert snapshot.notes == ("The snapshot leaves out large ignored data: pkg/weights/.",)


@pytest.mark.parametrize("runs", ["state/runs", ".", "pkg"])
def test_never_takes_the_runs_directory(root, runs):
    make_repo(root, CODE)
    take_snapshot(root, root / runs / "1")
    write_files(root / runs, {"1/events.jsonl": ""})
    assert dict(take_snapshot(root, root / runs / "2")) == CODE


def test_nothing_that_the_repository_configures_is_run(root, snap, tmp_path):
    make_repo(root, CODE | {".gitattributes": "* filter=x diff=x\n"})
    program = tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch '{tmp_path}/ran'\n")
    program.chmod(0o755)
    for key in ("core.fsmonitor", "filter.x.clean", "filter.x.process", "diff.x.textconv"):
        git(root, "config", key, str(program))
    write_files(root, {"pkg/a.py": "x = 2\r\n"})
    assert snap(root).commit is not None
    assert not (tmp_path / "ran").exists()
    git(root, "ls-files", "--others")
    assert (tmp_path / "ran").exists(), "plain git would have run it"


def test_a_hook_s_variables_do_not_redirect_git(root, snap, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(make_repo(tmp_path / "other", {}) / ".git"))
    assert snap(make_repo(root, CODE)).commit == git(root, "rev-parse", "HEAD").strip()


def test_without_a_git_program(root, snap, monkeypatch):
    make_repo(root, CODE)
    monkeypatch.setenv("PATH", str(root))
    snapshot = snap(root)
    assert (dict(snapshot), snapshot.commit) == (CODE, None)


def test_a_subdirectory_of_a_monorepo(root, snap):
    files = {f"libs/é/{path}": data for path, data in CODE.items()}
    make_repo(root, files | {"other.py": "", ".gitignore": "data/\n", "libs/é/data/a.csv": ""})
    snapshot = snap(root / "libs" / "é")
    assert (dict(snapshot), snapshot.prefix) == (CODE, "libs/é/")
    assert snapshot.commit is not None


@pytest.mark.parametrize("rule", ["*", "work/", "work/inner/", "work/*"])
def test_a_directory_that_an_outer_repository_ignores(root, snap, rule):
    make_repo(root, {".gitignore": rule})
    files = CODE | {"tests/data/a.csv": b"", "tests/cert.pem": b""}
    snapshot = snap(write_files(root / "work" / "inner", files))
    assert (dict(snapshot), snapshot.commit, snapshot.prefix) == (files, None, "work/inner/")


def test_submodules_and_nested_repositories_follow_their_own_rules(root, snap, tmp_path):
    inner = {".gitignore": "data/\n", "key.pem": "", "m.py": ""}
    make_repo(root, CODE)
    library = make_repo(tmp_path / "library", inner)
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "sub")
    make_repo(root / "nested", inner)
    write_files(root, {"sub/data/a.csv": "", "nested/data/a.csv": ""})
    within = {f"{directory}/{path}" for directory in ("sub", "nested") for path in inner}
    assert set(snap(root)) == {*CODE, ".gitmodules", *within}


@pytest.mark.parametrize("kind", ["worktree", "shallow"])
def test_other_kinds_of_checkout(root, snap, tmp_path, kind):
    make_repo(root, CODE)
    copy = tmp_path / "copy"
    if kind == "worktree":
        git(root, "worktree", "add", str(copy))
    else:
        git(root, "clone", "--depth=1", root.as_uri(), str(copy))
        git(copy, "checkout", "--detach")
    snapshot = snap(copy)
    assert (dict(snapshot), snapshot.commit) == (CODE, git(root, "rev-parse", "HEAD").strip())


def test_an_unborn_branch(root, snap):
    git(write_files(root, CODE | {".gitignore": "data/", "data/a": ""}), "init")
    snapshot = snap(root)
    assert (set(snapshot), snapshot.commit) == ({*CODE, ".gitignore"}, None)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_someone_else_s_checkout(root, snap):
    make_repo(root, CODE)
    for path in (root, *root.rglob("*")):
        os.chown(path, 1234, 1234)
    assert snap(root).commit is not None


def test_links_are_recorded_and_never_followed(root, snap, tmp_path):
    make_repo(root, CODE | {"swapped/a.txt": ""})
    (root / "swapped").rename(tmp_path / "outside")
    links = {"dangling": "nowhere", "loop": "loop", "pkg/up": "..", "swapped": "../outside"}
    for path, target in links.items():
        (root / path).symlink_to(target)
    snapshot = snap(root)
    assert (dict(snapshot), snapshot.links) == (CODE, links)


def test_pipes_modes_empty_directories_and_odd_names(root, snap):
    files = {"run.sh": b"", os.fsdecode(b"caf\xe9.txt"): b"1", 'a\n"b".txt': b"2"}
    make_repo(root, files)
    os.mkfifo(root / "pipe")
    (root / "run.sh").chmod(0o755)
    (root / "logs" / "new").mkdir(parents=True)
    snapshot = snap(root)
    assert dict(snapshot) == files
    assert (snapshot.executables, snapshot.empty_folders) == ({"run.sh"}, ("logs/new",))


def test_what_cannot_be_read_is_left_out_with_a_warning(root, snap, monkeypatch):
    write_files(root, CODE | {"locked.txt": "", "locked/a.txt": ""})

    def denying(real):  # Modes would not stop root.
        def call(path, *args, **kwargs):
            if os.path.basename(path).startswith("locked"):
                raise PermissionError
            return real(path, *args, **kwargs)

        return call

    monkeypatch.setattr(os, "open", denying(os.open))
    monkeypatch.setattr(os, "scandir", denying(os.scandir))
    snapshot = snap(root)
    assert dict(snapshot) == CODE
    assert snapshot.notes == ("The snapshot leaves out what cannot be read: locked.txt, locked/.",)


@pytest.mark.parametrize(
    ("limit", "named"),
    [("MAX_FILES", "data/ takes"), ("MAX_FILE_BYTES", "data/c has"), ("MAX_TOTAL_BYTES", "data/")],
)
def test_a_limit_is_refused_before_anything_is_stored(root, snap, monkeypatch, limit, named):
    monkeypatch.setattr(scan, limit, 2)
    write_files(root, {"data/a": "", "data/b": "", "data/c": "123"})
    with pytest.raises(Stop, match=named):
        snap(root)
    assert read_files(root.parent / "runs") == {}


def test_a_missing_directory_is_bad_input(root, snap):
    with pytest.raises(Stop, match="No such file") as caught:
        snap(root)
    assert caught.value.reason is StopReason.BAD_INPUT

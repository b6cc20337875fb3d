"""Ordinary repositories get the same repair as a clean one, and are left as they were."""

import os

from tests.run.project import BUGGY, FILES, FIXED, TESTS
from tests.support.environments import make_venv
from tests.support.messages_server import MessagesServer, call
from tests.support.repos import git, make_repo, read_files, write_files

BRIEFLY = ("--max-candidates", 30)  # Skips the search for alternative patches.


def everything(root):
    """Git's own files too, so the index and the refs."""
    paths = (
        os.path.join(directory, name) for directory, _, names in os.walk(root) for name in names
    )
    return {path: (os.lstat(path)[:7], os.lstat(path).st_mtime_ns) for path in paths}


def check_repair(repairer, directory, expected, *arguments, top=None, **options):
    before, files = everything(top or directory), read_files(directory)
    done = repairer.fix(directory, *arguments, **options)
    assert done.reason == "accepted", done.result
    assert everything(top or directory) == before
    git(directory, "-c", "safe.directory=*", "apply", done.result["patch_file"])
    assert read_files(directory) == files | expected
    return done


ODD_SOURCES = {
    "crlf": b"def f(a, b):\r\n    return a + b\r\n",
    "bom": b"\xef\xbb\xbfdef f(a, b): return a + b\n",
    "latin": b"# coding: latin-1\ndef f(a, b):\n    '\xe9t\xe9'; return a + b  # \xe0\n",
    "tabs": b"\x0c\ndef f(a, b):\n\t# \x0c \xe2\x80\xa8\n\treturn a + b",
    "mixed": "def f(a, b):\r\n    'żółć'; return a + b  # ✓\n".encode(),
}


def test_odd_bytes_and_names_survive_a_repair_without_a_key(repairer, tmp_path):
    directory = "café, a b: c"
    sources = {f"{directory}/{name}.py": data for name, data in ODD_SOURCES.items()}
    tests = "".join(
        f"import {name}\ndef test_{name}():\n    assert {name}.f(3, 5) == 15\n"
        f"    assert {name}.f(1, 7) == 7\n"
        for name in ODD_SOURCES
    )
    project = make_repo(
        tmp_path / "my répo, v2: new", {**sources, f"{directory}/test_all.py": tests}
    )
    expected = {path: data.replace(b"a + b", b"a * b") for path, data in sources.items()}
    check_repair(repairer, project, expected, "--min-probability", 0)  # Five edits are unlikely.


def test_a_dirty_subdirectory_of_a_linked_worktree_with_a_submodule(repairer, tmp_path):
    library = make_repo(tmp_path / "library", {"units.py": "ONE = 1\n"})
    start = {"app/calc.py": "raise SystemExit\n", "app/.gitignore": "_version.py\n", "README": ""}
    main = make_repo(tmp_path / "top/main", start)
    git(main, "worktree", "add", "--quiet", "--detach", "../linked")
    linked = tmp_path / "top/linked"
    git(linked, "-c", "protocol.file.allow=always", "submodule", "add", library, "app/library")
    imports = "import _version\nfrom library import units\n"
    app = write_files(
        linked / "app", {"calc.py": BUGGY, "_version.py": "", "test_calc.py": imports + TESTS}
    )
    (app / "dangling").symlink_to("nowhere")
    (app / "loop").symlink_to("loop")
    (app / "library/up").symlink_to("../dangling")
    check_repair(repairer, app, {"calc.py": FIXED.encode()}, *BRIEFLY, top=tmp_path / "top")


def test_a_shallow_detached_clone_that_is_someone_else_s(repairer, tmp_path):
    origin = make_repo(tmp_path / "origin", {"README": ""})
    write_files(origin, FILES)
    git(origin, "add", "--all")
    git(origin, "commit", "--quiet", "--message=Add")
    git(tmp_path, "clone", "--quiet", "--depth=1", origin.as_uri(), "clone")
    clone = tmp_path / "clone"
    git(clone, "checkout", "--quiet", "--detach")
    if os.geteuid() == 0:
        for path in (clone, *clone.rglob("*")):
            os.chown(path, 12345, 12345)
    check_repair(repairer, clone, {"calc.py": FIXED.encode()}, *BRIEFLY)


STYLES = """\
import asyncio
import os
import threading
import time
import unittest

import pytest
from calc import area


class Old(unittest.TestCase):
    def test_subtests(self):
        for width in (2, 3):
            with self.subTest(width=width):
                self.assertEqual(area(width, 2), 2 * width)


async def test_async():
    await asyncio.sleep(0)
    assert area(1, 7) == 7


@pytest.mark.parametrize("text", ["a::b", "[x] y", "é\\n", "a/b.py", "-k", "\\x1b[31m", ""])
def test_odd_ids(text):
    assert area(3, 5) == 15


def test_noisy():
    os.write(1, bytes(range(256)) * (30 << 12))
    assert area(4, 4) == 16


def test_leaves_a_thread_that_never_ends():
    threading.Thread(target=time.sleep, args=(3600,)).start()
"""
SETTINGS = """\
[pytest]
addopts = -x --cov=calc --cov-fail-under=100 -n 2 --doctest-modules
filterwarnings = error
asyncio_mode = auto
asyncio_default_fixture_loop_scope = function
"""


def test_every_style_of_test_and_unhelpful_options_without_git(repairer, tmp_path):
    plugins = ("pytest-asyncio", "typing_extensions", "pytest-cov", "coverage", "pytest-xdist")
    python = make_venv(tmp_path / "venv", *plugins, "execnet")
    documented = BUGGY.replace(":\n", ':\n    """\n    >>> area(2, 3)\n    6\n    """\n')
    files = {"calc.py": documented, "test_styles.py": STYLES, "pytest.ini": SETTINGS}
    expected = {"calc.py": documented.replace("+", "*").encode()}
    project = write_files(tmp_path / "project", files)
    done = check_repair(repairer, project, expected, "--python", python, *BRIEFLY)
    assert len(done.events("baseline_measured")[0]["targets"]) == 11
    assert os.path.getsize(done.result["record"]) < 1 << 20


def test_a_module_that_does_not_compile_and_then_hangs(repairer, tmp_path):
    fixed = "def total(n):\n    t = 0\n    while n:\n        t += n\n        n -= 1\n    return t\n"
    broken = fixed.replace("n):", "n)").replace("-= 1", "-= 0")
    tests = "from calc import total\n\ndef test_total():\n    assert total(3) == 6\n"
    project = make_repo(tmp_path / "project", {"calc.py": broken, "test_calc.py": tests})

    def edit(old, new):
        edits = [{"path": "calc.py", "old": old, "new": new}]
        return call("submit_edits", diagnosis="A slip.", edits=edits)

    with MessagesServer([edit("total(n)", "total(n):"), edit("-= 0", "-= 1")]) as server:
        arguments = ("--proposer", "model", "--test-timeout", "2")
        check_repair(repairer, project, {"calc.py": fixed.encode()}, *arguments, env=server.environ)
    assert "still running" in server.requests[1].text


def test_a_committed_bug_is_reverted_without_since(repairer, tmp_path):
    project = make_repo(tmp_path / "project", FILES | {"calc.py": FIXED})
    write_files(project, {"calc.py": BUGGY})
    git(project, "commit", "--quiet", "--all", "--message=Break it")
    done = repairer.fix(project, "--proposer", "history")
    assert done.reason == "accepted"
    assert done.result["broken_by"]["subject"] == "Break it"

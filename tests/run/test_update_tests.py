"""`fix --update-tests` and the advice to use it, through the command line."""

from importlib import metadata
from pathlib import Path

import pytest

from repairer.patch.apply import read_patch
from repairer_sandboxes.guest.requests import RECORDER_NAME
from tests.conftest import skip_unless_in_ci
from tests.support.environments import make_venv
from tests.support.messages_server import MessagesServer, outdated, submit
from tests.support.repos import commit, make_repo, read_files

GREET = 'def greet(name):\n    return f"Hello, {name}"\n'
LOUD = GREET.replace("Hello", "Hi")
TEST = 'from greet import greet\n\n\ndef test_greet():\n    assert greet("Al") == "Hello, Al"\n'
UPDATED = TEST.replace("Hello", "Hi")


def changed_project(tmp_path, files, change):
    """Return a repository whose last commit makes the change."""
    root = make_repo(tmp_path / "project", files)
    commit(root, change, "Greet less formally")
    return root


@pytest.fixture
def project(tmp_path):
    return changed_project(tmp_path, {"greet.py": GREET, "test_greet.py": TEST}, {"greet.py": LOUD})


def patched(root, done):
    """Return the text of each file that the verified or the partial patch changes."""
    files = read_files(root)
    path = Path(done.result["patch_file"] or done.result["partial_patch_file"])
    contents = read_patch(path.read_bytes(), files).contents(files)
    return {path: data.decode("latin-1") for path, data in contents.items()}


def notes(done):
    return "\n".join(event["text"] for event in done.events("noted"))


# Without the option


def test_a_revert_comes_with_the_command_that_updates_the_tests(repairer, project):
    done = repairer.fix(project, "--proposer=history")
    assert patched(project, done) == {"greet.py": GREET} and done.result["confidence"] == "low"
    assert "`repairer apply " in done.result["message"]
    assert f"`repairer fix {project} --update-tests`" in done.result["message"]


def test_a_model_reads_the_commit_message_and_says_which_is_likelier(repairer, project):
    def answer(request):
        return "MEANT: The message asks for it." if "MISTAKE" in request.last else "APPROVE"

    with MessagesServer(answer) as server:
        done = repairer.fix(project, env=server.environ)
    assert "the change was meant (The message asks for it)" in done.result["message"]
    assert "Greet less formally" in server.requests[-1].text


def test_a_model_that_finds_the_test_outdated_ends_with_the_command(repairer, project):
    with MessagesServer([outdated("The greeting was changed on purpose.")]) as server:
        done = repairer.fix(project, "--proposer=model", env=server.environ)
    assert done.reason == "test_outdated"
    assert done.result["message"].endswith(f"`repairer fix {project} --update-tests`.")


def test_templates_leave_assertions_alone_even_in_an_editable_file(repairer, project):
    done = repairer.fix(project, "--allow-edit=test_*", "--protect=greet.py", "--max-candidates=50")
    assert done.status == 1 and done.result["candidates"] == 0


# Expected values

MODULE = '''\
def greet(name):
    """Greets.

    >>> greet("Al")
    'Hello, Al'
    """
    if not name:
        raise ValueError("Hello, who is there?")
    return f"Hello, {name}"
'''
EVERY_FORM = """\
import unittest

import pytest

from greet import greet


def test_several():
    assert greet('Al') == 'Hello, Al'  # A comment.
    assert "Hello, Bo" == greet("Bo")
    assert {"text": greet("Cy"), "n": 0x10} == {"text": "Hello, Cy", "n": 0x10}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Al", "Hello, Al"),
        pytest.param("Bo", "Hello, Bo", id="short"),
    ],
)
def test_rows(name, expected):
    assert greet(name) == expected


def test_error():
    with pytest.raises(ValueError, match=r"^Hello, who is there\\?"):
        greet("")


class TestCase(unittest.TestCase):
    def test_methods(self):
        self.assertEqual(greet("Al"), "Hello, Al")
        self.assertListEqual([greet("Bo"), "x"], ["Hello, Bo", "x"])
"""


def test_every_form_of_expected_value_is_updated_and_listed(repairer, tmp_path):
    tests = {
        "test_greet.py": EVERY_FORM,
        "guide.txt": ">>> from greet import greet\n>>> print(greet('Al'))\nHello, Al\n",
        "test_crlf.py": TEST.replace("\n", "\r\n"),
        "test_bom.py": f"\xef\xbb\xbf{TEST}",
        "test_latin.py": "# coding: latin-1\n" + TEST.replace("Al", "Zoë").replace("    ", "\t"),
    }
    files = {path: text.encode("latin-1") for path, text in tests.items()}
    files["pytest.ini"] = "[pytest]\naddopts = --doctest-modules --doctest-glob=*.txt\n"
    change = {"greet.py": MODULE.replace('"Hello', '"Hi')}
    root = changed_project(tmp_path, files | {"greet.py": MODULE}, change)

    done = repairer.fix(root, "--update-tests")
    expected = tests | {"greet.py": MODULE}
    assert patched(root, done) == {p: text.replace("Hello", "Hi") for p, text in expected.items()}
    assert done.result["confidence"] == "high", done.result
    assert {
        "test": "test_greet.py::test_rows[short]",
        "old": "'Hello, Bo'",
        "new": "'Hi, Bo'",
        "path": "test_greet.py",
        "line": 18,
    } in done.result["changed_expectations"]
    assert "test_several: 'Hello, Al' → 'Hi, Al'" in repairer("show").stdout


def test_a_bug_in_the_same_commit_is_repaired_in_the_source(repairer, tmp_path):
    leave = '\n\ndef leave(name):\n    return "Bye, " + name.title()\n'
    test_leave = 'import greet\n\n\ndef test_leave():\n    assert greet.leave("al") == "Bye, Al"\n'
    files = {"greet.py": GREET + leave, "test_greet.py": TEST, "test_leave.py": test_leave}
    root = changed_project(tmp_path, files, {"greet.py": LOUD + leave.replace("title", "titel")})

    done = repairer.fix(root, "--update-tests")
    assert patched(root, done) == {"greet.py": LOUD + leave, "test_greet.py": UPDATED}
    assert "test_leave as a bug, because an exception is never an expected value" in notes(done)
    assert done.result["confidence"] == "low"
    assert any("while other tests still failed" in text for text in done.result["warnings"])


DOCUMENTED = '"""Greetings."""\n\n\n'
CHECKED = GREET.replace(":\n", ":\n    if len(name) < 5:\n        raise ValueError(name)\n", 1)
COUNT = "def count():\n    return %s\n"
TEST_COUNT = "import count\n\n\ndef test_count():\n    assert count.count() == 1\n"


@pytest.mark.parametrize("has_update", [False, True])
@pytest.mark.parametrize(
    "change",
    [GREET.replace("def greet", "def welcome"), GREET.replace("name)", "name, title)"), CHECKED],
    ids=["rename", "signature", "new check"],
)
def test_the_change_is_not_undone_for_a_test_that_is_out_of_date(
    repairer, tmp_path, change, has_update
):
    files = {"greet.py": GREET, "count.py": COUNT % 1}
    files |= {"test_greet.py": TEST, "test_count.py": TEST_COUNT}
    changes = {"greet.py": DOCUMENTED + change, "count.py": COUNT % (1 + has_update)}
    root = changed_project(tmp_path, files, changes)
    done = repairer.fix(root, "--update-tests", "--proposer=history")
    assert done.result["patch_file"] is None
    assert "may be out of date" in done.result["message"]
    assert "run without --update-tests" in done.result["message"]


def test_a_template_does_not_undo_the_change_either(repairer, tmp_path):
    stamped = "import time\n\n\n" + GREET.replace('"\n', '" + str(time.time())\n')
    root = changed_project(
        tmp_path, {"greet.py": GREET, "test_greet.py": TEST}, {"greet.py": stamped}
    )
    done = repairer.fix(root, "--update-tests", "--max-candidates=30", "--min-probability=0")
    assert done.result["patch_file"] is None


def test_a_typo_that_crashes_is_corrected_even_with_no_test_to_update(repairer, tmp_path):
    good = GREET.replace("{name}", "{name.title()}")
    change = {"greet.py": DOCUMENTED + good.replace("title", "titel")}
    root = changed_project(tmp_path, {"greet.py": good, "test_greet.py": TEST}, change)
    assert patched(root, repairer.fix(root, "--update-tests")) == {"greet.py": DOCUMENTED + good}


BEFORE = """\
def stamp(): return "now"
def order(): return list("abcdefgh")
def today(): return "today"
def caught(): return "fine"
def size(): return 1
def shared(n): return 0
def old(): return 1
"""
AFTER = """\
import datetime, time
def stamp(): return str(time.time())
def order(): return list(set("abcdefgh"))
def today(): return str(datetime.date.today())
def caught(): return repr(KeyError("name"))
def size(): return 0
def shared(n): return n
def old(): return 1
"""
NOT_UPDATED = """\
import pytest
from values import *
ZERO = 0
def test_stamp(): assert stamp() == "now"
def test_order(): assert order() == ["a", "b", "c", "d", "e", "f", "g", "h"]
def test_today(): assert today() == "today"
def test_caught(): assert caught() == "fine"
def test_old(): assert old() == 2
def test_bound(): assert size() > 0
def test_truth(): assert size()
def test_shared(): assert shared(1) == ZERO
def test_passing(): assert shared(0) == ZERO
"""


def test_only_a_stable_value_that_the_change_caused_is_expected(repairer, tmp_path):
    files = {"greet.py": GREET, "test_greet.py": TEST, "test_values.py": NOT_UPDATED}
    change = {"greet.py": LOUD, "values.py": AFTER}
    root = changed_project(tmp_path, files | {"values.py": BEFORE}, change)

    done = repairer.fix(root, "--update-tests", "--require-all")
    assert done.reason == "test_outdated" and "by hand" in done.result["message"]
    assert patched(root, done) == {"test_greet.py": UPDATED}
    for test, reason in [
        ("test_stamp", "differs between runs"),
        ("test_caught", "an exception is never"),
        ("test_old", "the same value before the change"),
    ]:
        assert any(test in line and reason in line for line in notes(done).splitlines())


def test_an_update_with_no_earlier_commit_has_low_confidence(repairer, tmp_path):
    root = make_repo(tmp_path / "project", {"greet.py": LOUD, "test_greet.py": TEST})
    done = repairer.fix(root, "--update-tests")
    assert patched(root, done) == {"test_greet.py": UPDATED} and done.result["confidence"] == "low"
    assert any("no earlier commit" in text for text in done.result["warnings"])


def test_a_protected_test_is_not_updated(repairer, project):
    done = repairer.fix(project, "--update-tests", "--protect=test_greet.py")
    assert done.reason == "test_outdated" and "protected file" in done.result["message"]


def test_a_test_that_cannot_be_recorded_is_not_taken_for_a_bug(repairer, tmp_path):
    refusal = f"import builtins\nassert not hasattr(builtins, {RECORDER_NAME!r})\n"
    files = {"greet.py": GREET, "test_greet.py": refusal + TEST}
    done = repairer.fix(changed_project(tmp_path, files, {"greet.py": LOUD}), "--update-tests")
    assert done.reason == "test_outdated" and "did not finish" in done.result["message"]


def test_a_test_command_gives_no_values(repairer, project):
    done = repairer.fix(project, "--update-tests", "--test-cmd=true")
    assert done.reason == "bad_input" and "leave out --test-cmd" in done.result["message"]


# Snapshots

INLINE = """\
from inline_snapshot import snapshot

from greet import greet


def test_inline():
    assert greet("Al") == snapshot('Hello, Al')
"""
AMBER = """\
# serializer version: 1
# name: test_amber
  'Hello, Al'
# ---
# name: test_unused
  'Kept'
# ---
"""
SNAPSHOTS = {
    "tests/test_inline.py": INLINE,
    "tests/__snapshots__/test_amber.ambr": AMBER,
    "tests/test_data/test_data.yml": "text: Hello, Al\n",
}
SNAPSHOT_TESTS = {
    "pytest.ini": "[pytest]\npythonpath = .\naddopts = --snapshot-warn-unused\n",
    "tests/test_amber.py": (
        "from greet import greet\ndef test_amber(snapshot): assert greet('Al') == snapshot\n"
    ),
    "tests/test_data.py": (
        "from greet import greet\n"
        "def test_data(data_regression): data_regression.check({'text': greet('Al')})\n"
    ),
}
PLUGINS = (
    *("syrupy", "pytest-regressions", "pytest-datadir", "pyyaml", "inline-snapshot"),
    *("asttokens", "executing", "rich", "markdown-it-py", "mdurl", "typing-extensions"),
)


def test_each_snapshot_plugin_updates_the_failing_tests_snapshots(repairer, tmp_path):
    try:
        python = make_venv(tmp_path / "venv", *PLUGINS)
    except metadata.PackageNotFoundError as error:
        skip_unless_in_ci(str(error))
    files = {"greet.py": GREET, **SNAPSHOTS, **SNAPSHOT_TESTS}
    root = changed_project(tmp_path, files, {"greet.py": LOUD})

    done = repairer.fix(root, "--update-tests", "--python", python, env={"CI": "true"})
    assert done.reason == "accepted", done.result
    assert patched(root, done) == {p: text.replace("Hello", "Hi") for p, text in SNAPSHOTS.items()}
    assert len(done.result["changed_expectations"]) == 3


# Renames


@pytest.fixture
def renamed(tmp_path):
    change = {"greet.py": LOUD.replace("def greet(name", "def welcome(*, name")}
    return changed_project(tmp_path, {"greet.py": GREET, "test_greet.py": TEST}, change)


def test_a_model_follows_a_rename_but_may_not_weaken_the_test(repairer, renamed):
    followed = TEST.replace("import greet", "import welcome").replace('greet("', 'welcome(name="')
    weakened = followed.replace(' == "Hello, Al"', "")
    script = [submit("test_greet.py", TEST, text) for text in (weakened, followed)]
    with MessagesServer(script) as server:
        done = repairer.fix(renamed, "--update-tests", env=server.environ)
    assert patched(renamed, done) == {"test_greet.py": followed.replace("Hello", "Hi")}
    assert done.result["confidence"] == "low" and "weaken" in server.requests[1].last


def test_without_a_model_a_rename_is_named_as_a_possible_cause(repairer, renamed):
    done = repairer.fix(renamed, "--update-tests", "--proposer=history")
    assert any("only a model follows" in text for text in done.result["warnings"])


def test_a_value_beside_one_that_contains_itself_is_updated(repairer, tmp_path):
    test = f"{TEST}    ring = []\n    ring += [ring] * 20\n"
    test += '    assert [greet("Bo"), ring] == ["Hello, Bo", ring]\n'
    root = changed_project(tmp_path, {"greet.py": GREET, "test_greet.py": test}, {"greet.py": LOUD})
    done = repairer.fix(root, "--update-tests")
    assert patched(root, done) == {"test_greet.py": test.replace("Hello", "Hi")}

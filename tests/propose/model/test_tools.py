import json
import subprocess
import sys

import pytest

from repairer.patch.patch import Patch
from repairer.propose.model import prompts
from repairer.propose.model.tools import Toolbox, tool_definitions
from repairer.propose.model.untrusted_text import Redactor
from repairer_sandboxes.cancel import Cancel
from tests.propose.model.fake_run import FILES, FIXED, FakeCodeRunner, findings_for

PROJECT = {
    **FILES,
    ".env": b"TOKEN=hunter2-hunter2\n",
    "pkg/box.py": b"from textwrap import dedent as tidy\n\nclass Box:\n    def area(self):\n"
    b"        return 1\n",
    "long.txt": b"a line\n" * 5000,
    "logo.png": b"\x89PNG\0area",
}
PATCH = Patch.between(PROJECT, {"shapes.py": FIXED.encode()})


class LocalPython(FakeCodeRunner):
    def run_snippet(self, patch, code, cancel):
        return subprocess.check_output([sys.executable, "-I", "-c", code], text=True)


def use(tool, code_runner=None, shown="", **arguments):
    findings = findings_for(PROJECT, PATCH)
    box = Toolbox(findings, code_runner or FakeCodeRunner(), Redactor(PROJECT), Cancel(), 9000)
    box.shown = shown
    answer = box.use(tool, arguments)
    assert answer.valid
    return answer.text.splitlines()[1:-1]


def test_reading_shows_the_nodes_code():
    assert use("read_file", path="./shapes.py", first_line=7, last_line=7) == [
        "@@ line 7 @@",
        "    return width * height",
        "@@ shown up to line 7 of 11 @@",
    ]


def test_a_long_file_comes_in_parts():
    assert use("read_file", path="long.txt")[-1] == "@@ shown up to line 1285 of 5000 @@"
    assert use("read_file", path="long.txt", first_line=9999) == ["The file has 5,000 lines."]


def test_reading_does_not_repeat_what_the_model_has():
    shown = "@@ line 3 @@\n" + "a line\n" * 20
    assert use("read_file", shown=shown, path="long.txt", first_line=2, last_line=23) == [
        "@@ lines that are shown above are left out @@",
        "@@ line 2 @@",
        "a line",
        "@@ line 23 @@",
        "a line",
        "@@ shown up to line 23 of 5000 @@",
    ]
    assert use("read_file", shown=shown, path="long.txt", first_line=5, last_line=9) == [
        "These lines are shown above, and have not changed."
    ]


def test_lines_that_an_edit_has_changed_are_read_again():
    before = f"@@ line 1 @@\n{FILES['shapes.py'].decode()}"
    assert "    return width * height" in use("read_file", shown=before, path="shapes.py")


def test_a_search_gives_no_context_that_the_model_has():
    found = use("search", shown=f"@@ line 1 @@\n{FIXED}", text="width * height")
    assert "    return width * height" in found
    assert len(found) < len(use("search", text="width * height"))


def test_a_directory_is_listed_without_its_secrets():
    assert use("read_file", path=".") == ["logo.png", "long.txt", "pkg/", "shapes.py", "tests/"]


@pytest.mark.parametrize("path", [".env", "./.env", "/repo/.env", "logo.png", "../outside.py"])
def test_what_may_not_be_read_is_not(path):
    (line,) = use("read_file", path=path)
    assert line.startswith("Cannot be read")


def test_search_is_literal_bounded_and_skips_secrets():
    assert use("search", text="area(self", path="tests") == ["No line holds that text."]
    assert use("search", text="a line")[-1].startswith("(4,988 more")
    assert use("search", text="hunter") == ["No line holds that text."]


def test_search_shows_the_code_around_a_hit_as_an_edit_must_quote_it():
    assert use("search", text="return 1", path="pkg") == [
        "pkg/box.py",
        "@@ line 2 @@",
        "",
        "class Box:",
        "    def area(self):",
        "        return 1",
    ]


def test_many_hits_in_other_files_do_not_take_the_context_from_the_code():
    notes = {f"notes{n}.txt": b"above\n" + b"return 1\n" * 10 for n in range(3)}
    box = Toolbox(findings_for(PROJECT | notes), None, Redactor({}), Cancel(), 9000)
    text = box.use("search", {"text": "return 1"}).text
    assert "pkg/box.py\n@@ line 2 @@\n\nclass Box:" in text
    assert "notes2.txt\n@@ line 2 @@\nreturn 1" in text


def test_hits_in_tests_come_last_and_without_context_unless_asked_for():
    assert use("search", text="area(")[-4:] == [
        "tests/test_shapes.py",
        "@@ line 4 @@",
        "def test_area():",
        "    assert area(2, 3) == 6",
    ]
    assert "from shapes import area" in use("search", text="area(", path="tests")


def test_what_every_request_repeats_stays_short():
    assert len(json.dumps(tool_definitions()) + prompts.system(None, with_tools=True)) < 2700


def test_a_symbol_is_found_in_the_repository():
    assert {"shapes.py", "pkg/box.py"} <= set(use("find_symbol", name="area"))
    assert use("find_symbol", name="Box.area") == [
        "pkg/box.py",
        "@@ line 3 @@",
        "class Box:",
        "    def area(self):",
        "        return 1",
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("json.decoder.JSONDecoder.decode", "def decode(self"),
        ("tidy", "def dedent(text"),
        ("str.partition", "separator"),
        ("textwrap.dedant", "dedent"),
        ("unheard_of", "Not found"),
    ],
)
def test_a_symbol_is_found_among_the_dependencies(name, expected):
    assert expected in "\n".join(use("find_symbol", LocalPython(), name=name))


def test_a_snippet_runs_on_the_nodes_tree_without_the_secret_files():
    code_runner = FakeCodeRunner()
    assert use("run", code_runner, code="print(1)") == [code_runner.output]
    ((patch, code),) = code_runner.runs
    assert patch.contents(PROJECT) == {".env": None, "shapes.py": FIXED.encode()}
    assert code == "print(1)"


def test_a_secret_that_a_test_prints_is_masked():
    code_runner = FakeCodeRunner()
    code_runner.output = "token='hunter2-hunter2'"
    assert use("run", code_runner, test_id="t::a") == ["token='[secret]'"]
    assert code_runner.runs == [(PATCH, "t::a")]


def test_an_edit_without_a_path_is_in_the_file_of_the_one_before():
    edits = [
        {"path": "pkg/box.py", "old": "return 1", "new": "return 2"},
        {"old": "def area(", "new": "def size("},
    ]
    box = Toolbox(findings_for(PROJECT), None, Redactor({}), Cancel(), 9000)
    patch = box.use("submit_edits", {"diagnosis": "", "edits": edits}).conclusion.patch
    expected = PROJECT["pkg/box.py"].replace(b"return 1", b"return 2").replace(b"area", b"size")
    assert patch.contents(PROJECT) == {"pkg/box.py": expected}


@pytest.mark.parametrize("old", ["", "def area("])
def test_a_first_edit_without_a_path_is_refused_unless_its_text_names_one_file(old):
    box = Toolbox(findings_for(PROJECT), None, Redactor({}), Cancel(), 9000)
    assert box.use("submit_edits", {"diagnosis": "", "edits": [{"old": old, "new": "x"}]}).is_error


def test_an_unapplied_edit_does_not_quote_a_secret_file():
    edits = [{"path": ".env", "old": "TOKEN=?", "new": ""}]
    assert "hunter" not in "".join(use("submit_edits", diagnosis="", edits=edits))

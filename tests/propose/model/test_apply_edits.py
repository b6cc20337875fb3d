import codecs

import pytest

from repairer.patch.patch import Patch, PatchedFiles
from repairer.propose.model.apply_edits import apply_edits
from repairer.propose.model.edits import Replace
from repairer.propose.model.replies import read_reply
from repairer.propose.protocol import UnappliedEdit
from tests.propose.model.fake_run import FILES, FIXED, SHAPES, findings_for, text_after

STACK = """\
import sys


class Stack:
    @property
    def top(self):
        if self.items:
            return self.items[0]
        return None

    def pop(self):
        if self.items:
            return self.items.pop()
        return None
"""
STACKS = {"pkg/stack.py": STACK.encode()}
GOOD = STACK.replace("[0]", "[-1]")
CHANGE = "-    return width + height\n+    return width * height\n"
HEADER = "--- a/shapes.py\n+++ b/shapes.py\n"
AREA = "def area(width, height):\n    return width * height\n"


def block(path, old, new):
    return f"{path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


def on_stack(reply, files=STACKS):
    result = read_reply(reply, findings_for(files, lines=[("pkg/stack.py", 8)]))
    return (
        result if isinstance(result, UnappliedEdit) else text_after(result, "pkg/stack.py", files)
    )


@pytest.mark.parametrize(
    "reply",
    [
        f"```diff\n{HEADER}@@ -6,2 +6,2 @@\n def area(width, height):\n{CHANGE}```",
        f"```diff\n{HEADER}@@ -90,7 +90,1 @@\n def area(width, height):\n{CHANGE}\n```",
        f"```\n{HEADER}@@\n{CHANGE}```\nThat is all.",
        f"{HEADER}@@ -7 +7 @@\n{CHANGE}",
        f"In `shapes.py`:\n```diff\n{CHANGE}```",
        f"```diff\n@@ -7 +7 @@\n{CHANGE}```",
        block("shapes.py", "    return width + height", "    return width * height"),
        block("**shapes.py**\n```python", "return width + height", "return width * height") + "```",
        block("", "width + height", "width * height"),
        f"```python\n{AREA}```",
        f"```python\n# shapes.py\n{AREA}\nprint(area(2, 3))\n```",
        f"```python\n{SHAPES}```\nbecomes\n```python\n{FIXED}```",
        f"```python\n{AREA}```\nwas\n```python\n{AREA.replace('*', '+')}```",
        f"```python\n{AREA}```\n```python\ndef test_area():\n    assert area(2, 3) == 6\n```",
        f"<think>```python\ndef area(): pass\n```</think>\n```python\n{AREA}```",
        f"1. Change it:\n   ```python\n   {AREA.replace('    ', '       ')}   ```",
        f'```python\n<data-150ecb of="shapes.py">\n@@ line 6 @@\n{AREA}</data-150ecb>\n```',
        f'<data-1 of="shapes.py">\n{AREA}</data-1>\n<data-2 of="ranking">\nshapes.py:7\n</data-2>',
        f"```python\n{AREA}```".replace("\n", "\r\n"),
    ],
)
def test_a_reply_without_tools_is_understood(reply):
    assert text_after(read_reply(reply, findings_for())) == FIXED


def test_the_first_sentence_is_the_diagnosis():
    assert read_reply(f"It adds.\n```python\n{AREA}```", findings_for()).summary == "It adds."


@pytest.mark.parametrize("reply", ["", "No idea.", "```python\nx = 1\n```", "```\n$ pytest\n```"])
def test_a_reply_without_edits_gives_nothing(reply):
    assert read_reply(reply, findings_for()) is None


@pytest.mark.parametrize(
    "reply",
    [
        f"```python\n{AREA}",
        f"```diff\n{HEADER}@@\n{CHANGE}",
        block("shapes.py", "SIDES = 4", "SIDES = 5") + "<<<<<<< SEARCH\nx\n=======\ny",
    ],
)
def test_an_unclosed_edit_invalidates_the_reply(reply):
    assert isinstance(read_reply(reply, findings_for()), UnappliedEdit)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("if self.items:\n    return self.items[0]", "if self.items:\n    return self.items[-1]"),
        ("if self.items:\nreturn self.items[0]", "if self.items:\nreturn self.items[-1]"),
        (
            "  if self.items:\n    return self.items[0]",
            "  if self.items:\n    return self.items[-1]",
        ),
        ("return self.items[0]", "            return self.items[-1]"),
        ("            return self.items[0]  ", "            return self.items[-1]"),
    ],
)
def test_lost_indentation_is_restored(old, new):
    assert on_stack(block("stack.py", old, new)) == GOOD


def test_added_lines_follow_the_restored_indentation():
    reply = block("pkg/stack.py", "return self.items[0]", "if True:\n    x = 1\nreturn x")
    added = "            if True:\n                x = 1\n            return x\n"
    assert on_stack(reply) == STACK.replace("            return self.items[0]\n", added)


def test_a_file_with_tabs_keeps_them():
    files = {"pkg/stack.py": STACK.replace("    ", "\t").encode()}
    reply = block("pkg/stack.py", "    return self.items[0]", "    if 1:\n        return 2")
    assert "\t\t\tif 1:\n\t\t\t\treturn 2\n" in on_stack(reply, files)


def test_new_lines_whose_nesting_is_lost_are_not_guessed():
    old = "if self.items:\nreturn self.items[0]"
    assert "indentation" in on_stack(block("pkg/stack.py", old, f"{old}\nx = 1")).critique


@pytest.mark.parametrize("margin", ["", "    "])
def test_a_method_keeps_its_place_and_its_decorator(margin):
    lines = ["def top(self):", "    if self.items:", "        return self.items[-1]"]
    code = "".join(f"{margin}{line}\n" for line in [*lines, "    return None"])
    assert on_stack(f"```python\n{code}```") == GOOD


def test_a_function_brings_the_helpers_and_imports_that_it_uses():
    code = (
        "import os\nimport re\ndef last(x):\n    return os.sep\ndef top(self):\n    return last(1)"
    )
    text = on_stack(f"```python\n{code}\n```")
    assert text.startswith("import sys\nimport os\n\n\ndef last(x):\n    return os.sep\n\n\nclass")
    assert "    def top(self):\n        return last(1)\n" in text


def test_a_new_helper_does_not_replace_an_unrelated_function_of_the_same_name():
    files = {**FILES, "other.py": b"def times(clock):\n    pass\n"}
    code = "def times(a, b):\n    return a * b\ndef area(width, height):\n    return times(2, 3)"
    assert read_reply(f"```\n{code}\n```", findings_for(files)).patch.paths == ("shapes.py",)


def test_a_suspect_that_is_named_like_a_test_can_be_rewritten():
    files = {"shapes.py": SHAPES.replace("area", "test_link").encode()}
    result = read_reply(f"```\n{AREA.replace('area', 'test_link')}```", findings_for(files))
    assert "width * height" in text_after(result, files=files)


def test_a_function_that_does_not_parse_is_reported():
    unapplied_edit = read_reply(
        "```python\ndef area(width, height)\n    return 6\n```", findings_for()
    )
    assert "not valid Python" in unapplied_edit.critique


def test_a_function_copied_with_a_gap_in_it_is_not_applied():
    reply = "```python\ndef area(width, height):\n@@ line 9 @@\n    return 6\n```"
    assert isinstance(read_reply(reply, findings_for()), UnappliedEdit)


def test_a_function_with_an_ambiguous_name_is_not_guessed():
    files = {"a.py": AREA.encode(), "b.py": AREA.encode()}
    reply = "```python\ndef area(width, height):\n    return 0\n```"
    assert "2 functions" in read_reply(reply, findings_for(files)).critique
    assert read_reply(f"b.py\n{reply}", findings_for(files)).patch.paths == ("b.py",)


def test_an_edit_that_matches_twice_shows_both_places():
    critique = on_stack(block("pkg/stack.py", "        return None", "        return 0")).critique
    assert "occurs 2 times" in critique
    assert "self.items[0]" in critique and "self.items.pop()" in critique


@pytest.mark.parametrize(("line", "fits"), [(14, True), (12, False)])
def test_only_an_exact_line_number_settles_a_tie(line, fits):
    hunk = f"@@ -{line} +{line} @@\n-        return None\n+        return 0\n"
    result = on_stack(f"```diff\n--- a/pkg/stack.py\n+++ b/pkg/stack.py\n{hunk}```")
    assert (
        result == STACK.removesuffix("None\n") + "0\n"
        if fits
        else isinstance(result, UnappliedEdit)
    )


def test_an_edit_that_matches_nowhere_shows_the_nearest_lines():
    unapplied_edit = on_stack(block("pkg/stack.py", "return self.item.pop(0)", "pass"))
    nearest = unapplied_edit.critique.partition("nearest real lines")[2]
    assert "self.items.pop()" in nearest
    assert "import sys" not in nearest


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n", 3).encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: f"# coding: latin-1\n# é\n{text}".encode("latin-1"),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("SIDES = 4", "SIDES = 4  \n\f").encode(),
    ],
)
@pytest.mark.parametrize(
    "reply",
    [
        f"```python\n{AREA}```",
        f"```diff\n{HEADER}@@\n{CHANGE}```",
        block("shapes.py", SHAPES.partition("4\n")[2].strip(), FIXED.partition("4\n")[2].strip()),
    ],
)
def test_the_files_own_bytes_are_kept(encode, reply):
    files = {"shapes.py": encode(SHAPES)}
    patch = read_reply(reply, findings_for(files)).patch
    assert PatchedFiles(files, patch)["shapes.py"] == encode(FIXED)


def test_a_character_that_the_encoding_lacks_is_not_applied():
    findings = findings_for({"a.py": b"# coding: ascii\nx = 1\n"})
    assert "encoding" in apply_edits([Replace("a.py", "1", "'€'")], "", findings).critique


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("items[0]", "items[-1]", GOOD),
        ("[0]\n        return None", "[-1]\n        return None", GOOD),
        ("import sys\n", "", STACK.replace("import sys\n", "")),
        ("import sys", "import os\nimport sys", f"import os\n{STACK}"),
        (
            "def pop(self):",
            "x = 1\n\n    def pop(self):",
            STACK.replace("def p", "x = 1\n\n    def p"),
        ),
    ],
)
def test_the_tool_replaces_text_as_given(old, new, expected):
    result = apply_edits(
        [Replace("pkg/stack.py", old, new, literal=True)], "", findings_for(STACKS)
    )
    assert text_after(result, "pkg/stack.py", STACKS) == expected


def test_edits_span_files_and_apply_wholly_or_not_at_all():
    edits = [Replace("shapes.py", "SIDES = 4", "SIDES = 5"), Replace("new/a.py", "", "x = 1")]
    assert apply_edits(edits, "", findings_for()).patch.paths == ("new/a.py", "shapes.py")
    assert isinstance(
        apply_edits([*edits, Replace("shapes.py", "?", "")], "", findings_for()), UnappliedEdit
    )


@pytest.mark.parametrize(
    "path", ["../a.py", "/tmp/a.py", ".git/config", "shapes.py", "shapes.py/a", "tests", ".env", ""]
)
def test_a_file_cannot_be_created_just_anywhere(path):
    assert isinstance(apply_edits([Replace(path, "", "x = 1")], "", findings_for()), UnappliedEdit)


def parent_with(text):
    return findings_for(patch=Patch.between(FILES, {"shapes.py": text.encode()}))


def test_edits_go_on_the_parent_and_failing_that_on_the_snapshot():
    edit = [Replace("shapes.py", "width + height", "width * height")]
    elsewhere = parent_with(SHAPES.replace("4", "5"))
    assert text_after(apply_edits(edit, "", elsewhere)) == FIXED.replace("4", "5")
    assert text_after(apply_edits(edit, "", elsewhere, start_over=True)) == FIXED
    assert text_after(apply_edits(edit, "", parent_with(SHAPES.replace("+", "-")))) == FIXED


def test_the_parents_own_insertion_is_a_repetition_and_not_made_twice():
    parent = parent_with(SHAPES.replace("SIDES = 4", "SIDES = 4\nMORE = 1"))
    again = apply_edits([Replace("shapes.py", "SIDES = 4", "SIDES = 4\nMORE = 1")], "", parent)
    assert again.patch == parent.evidence.files.patch


def test_a_function_in_newer_syntax_is_replaced():
    old = 'type Key = str\n\n\ndef label[T](row: T):\n    return f"{row["id"]}"\n'
    files = {"labels.py": old.encode()}
    reply = '```python\ndef label[T](row: T):\n    return f"{row["name"]}"\n```'
    result = read_reply(reply, findings_for(files))
    assert text_after(result, "labels.py", files) == old.replace('"id"', '"name"')

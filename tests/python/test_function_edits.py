import pytest

from repairer.patch.patch import Patch
from repairer.python.source import function_edits

CODE = b"""\
import os

LIMIT = 1


def first(x):
    return x + 1


class A:
    @property
    def second(self):
        return 2

    size = 3
"""


def edits(new, old=CODE, path="m.py"):
    (change,) = Patch.between({path: old}, {path: new}).changes
    return function_edits(old, change)


def test_each_rewritten_function_comes_with_its_new_place():
    first, second = edits(CODE.replace(b"x + 1", b"(x\n        - 1)").replace(b"n 2", b"n 4"))
    assert (first.old.qualname, first.new_first_line) == ("first", 6)
    assert (second.old.qualname, second.new_first_line) == ("A.second", 12)
    assert second.new_text == "    @property\n    def second(self):\n        return 4\n"


def test_a_line_added_at_a_function_s_end_belongs_to_it():
    (edit,) = edits(CODE.replace(b"x + 1\n", b"x + 1\n    pass\n"))
    assert edit.new_text.endswith("    pass\n")


def test_text_is_in_the_file_s_encoding():
    old = b"# coding: cp1252\n" + CODE
    (edit,) = edits(old.replace(b"x + 1", b"'\x80'"), old)
    assert "'€'" in edit.new_text


@pytest.mark.parametrize(
    "old, new",
    [
        (b"LIMIT = 1", b"LIMIT = 2"),
        (b"size = 3", b"size = 4"),
        (b"def first", b"def renamed"),
        (b"x + 1", b"x +"),
        (b"x + 1", b"'\xff'"),
        (b"x + 1\n", b"x + 1\nLIMIT = 2\n"),
        (b"x + 1\n", b"x + 1\r    pass\n"),
        (b"return 2\n", b"return 2\n    extra = 1\n"),
        (b"return 2\n", b"return 2\nelse:\n    pass\n"),
        (b"    @property\n    def second(self):\n    ", b"@property\ndef second(self):\n"),
        (b"    @property\n    def second(self):\n    ", b"\t\t\t\tdef second(self):\n\t\t\t\t"),
    ],
)
def test_any_other_change_is_not_a_function_edit(old, new):
    assert edits(CODE.replace(old, new)) is None


def test_only_python_files_have_functions():
    assert edits(CODE.replace(b"x + 1", b"x"), path="m.txt") is None

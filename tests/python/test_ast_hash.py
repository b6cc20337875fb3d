import pytest

from repairer.patch.patch import Patch
from repairer.python.source import ast_hash

CODE = b"import os\n\n\ndef f(x):\n    return x + 1\n\n\ndef g():\n    return 'a'\n"


def key(new, old=CODE, path="m.py"):
    files = {} if old is None else {path: old}
    return ast_hash(Patch.between(files, {path: new}), files)


def test_layout_and_comments_are_the_same_state():
    assert key(CODE.replace(b"x + 1", b"(x+1)  # why")) == key(CODE)
    assert key(b"# note\n" + CODE.replace(b"'a'", b'"a"')) == key(CODE)


def test_an_edit_has_one_key_whether_or_not_the_whole_file_is_parsed():
    edited = CODE.replace(b"x + 1", b"x - 1")
    assert key(edited) == key(b"# note\n" + edited)


def test_different_code_is_a_different_state():
    bodies = [b"x + 1", b"x + 1.0", b"x + True", b"1 + x", b"x +", b"x -"]
    keys = [key(CODE.replace(b"x + 1", body)) for body in bodies]
    keys += [key(CODE.replace(b"os", b"re")), key(CODE.replace(b"def g", b"def h"))]
    keys += [key(None), key(b""), key(b"", old=None), key(b"", old=None, path="n.py")]
    keys += [key(b"a", b"", "m.txt"), key(b"a ", b"", "m.txt")]
    assert len(set(keys)) == len(keys)


def test_declaring_an_encoding_that_python_needs_is_a_change():
    broken = b"s = '\xe9'\n"
    assert key(b"# coding: latin-1\n" + broken, broken) != key(broken, broken)


@pytest.mark.parametrize("body", [b"0x" + b"f" * 5000, b"x" + b" + x" * 1500], ids=["huge", "deep"])
def test_code_that_cannot_be_dumped_still_has_a_key_of_its_own(body):
    odd = CODE.replace(b"x + 1", body)
    assert key(odd) != key(CODE)
    assert len({key(odd.replace(b"'a'", text), odd) for text in (b"'a'", b"'b'", b"'c'")}) == 3

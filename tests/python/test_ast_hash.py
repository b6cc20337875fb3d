import pytest

from repairer.patch.patch import Patch
from repairer.python.source import ast_hash

CODE = b"import os\n\n\ndef f(x):\n    return x + 1\n\n\ndef g():\n    return 'a'\n"


def hash_of(new, old=CODE, path="m.py"):
    files = {} if old is None else {path: old}
    return ast_hash(Patch.between(files, {path: new}), files)


def test_layout_and_comments_do_not_change_the_hash():
    assert hash_of(CODE.replace(b"x + 1", b"(x+1)  # why")) == hash_of(CODE)
    assert hash_of(b"# note\n" + CODE.replace(b"'a'", b'"a"')) == hash_of(CODE)


def test_an_edit_has_one_hash_whether_or_not_the_whole_file_is_parsed():
    edited = CODE.replace(b"x + 1", b"x - 1")
    assert hash_of(edited) == hash_of(b"# note\n" + edited)


def test_different_code_has_a_different_hash():
    bodies = [b"x + 1", b"x + 1.0", b"x + True", b"1 + x", b"x +", b"x -"]
    keys = [hash_of(CODE.replace(b"x + 1", body)) for body in bodies]
    keys += [hash_of(CODE.replace(b"os", b"re")), hash_of(CODE.replace(b"def g", b"def h"))]
    keys += [
        hash_of(None),
        hash_of(b""),
        hash_of(b"", old=None),
        hash_of(b"", old=None, path="n.py"),
    ]
    keys += [hash_of(b"a", b"", "m.txt"), hash_of(b"a ", b"", "m.txt")]
    assert len(set(keys)) == len(keys)


def test_declaring_an_encoding_that_python_needs_is_a_change():
    broken = b"s = '\xe9'\n"
    assert hash_of(b"# coding: latin-1\n" + broken, broken) != hash_of(broken, broken)


@pytest.mark.parametrize("body", [b"0x" + b"f" * 5000, b"x" + b" + x" * 1500], ids=["huge", "deep"])
def test_code_that_cannot_be_dumped_still_has_its_own_hash(body):
    odd = CODE.replace(b"x + 1", body)
    assert hash_of(odd) != hash_of(CODE)
    assert len({hash_of(odd.replace(b"'a'", text), odd) for text in (b"'a'", b"'b'", b"'c'")}) == 3

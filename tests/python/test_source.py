import pytest

from repairer.python.source import Source, parse


@pytest.mark.parametrize(
    "data, text",
    [
        ("s = 'é'\r\n".encode(), "s = 'é'\r\n"),
        (b"\xef\xbb\xbfx = 1", "x = 1"),
        (b"# coding: cp1252\ns = '\x80'\n", "# coding: cp1252\ns = '€'\n"),
        (b"s = '\xe9'\n", "s = 'é'\n"),
        (b"# coding: nonsense\n", "# coding: nonsense\n"),
        (b"# coding: hex\n", "# coding: hex\n"),
        (b"\0\xff", "\0ÿ"),
    ],
)
def test_any_bytes_become_text_and_come_back(data, text):
    source = Source(data)
    assert (source.text, source.encode(source.text)) == (text, data)


def test_lines_end_only_where_python_ends_them():
    source = Source("a\x0cb\u2028c\r\nd\r\ne\rf".encode())
    assert source.lines == ["a\x0cb\u2028c\r\n", "d\r\n", "e\r", "f"]
    assert source.newline == "\r\n"


def test_functions_include_decorators_and_classes_but_not_inner_functions():
    source = Source(
        b"@cache\ndef outer():\n    def inner(): ...\n"
        b"if True:\n    class A:\n        class B:\n            async def m(self): ...\n"
    )
    assert [(f.qualname, f.first_line, f.last_line) for f in source.functions] == [
        ("outer", 1, 3),
        ("A.B.m", 7, 7),
    ]
    assert (source.function_at(3).qualname, source.function_at(4)) == ("outer", None)


@pytest.mark.parametrize(
    "text", ["def f(:", "x = \0", "(" * 500, "x" + "+x" * 50_000], ids=range(4)
)
def test_what_does_not_parse_has_no_tree(text):
    assert parse(text) is None

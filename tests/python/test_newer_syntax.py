import ast

import pytest

from repairer.patch.patch import Patch
from repairer.python.source import Source, ast_hash, parse

# In each, `here` stands where only a newer Python allows an expression, or just after it.
NEWER = [
    "type Money = here",
    "if x: type Pair[T: here, *Ts, **P] = tuple[T, T]",
    "def f[T: (int, str) = here](x): pass",
    "async def f[É, *Ts = *tuple[int]](x=here): pass",
    "@decorated\nclass C[\n    T,  # é]\n\n    U = int,\n](here):\n    def m[V](self): pass",
    "class C[T]: x = here",
    'x = f"é{d["k"]}" + here',
    'x = "a" f"{y}" f"{{{d["k"] != here!r:>10}}}"',
    'x = f"{"\\n".join(f"{f"{here}"}" for _ in y)}"',
    'x = f"{d["k"]:{width}.{here}f}\\N{BULLET}"',
    'x = f"{d["k"] = }{here, 1}"',
    'x = f"{\r\n    y  # the "y"\r\n    + 1\r\n}" + here',
    'x = rf"""\\{y}\n{"""z""" + here}"""',
    'x = t"{here}" T"plain" rt"\\d{y}"',
    "try: pass\nexcept A, here: pass",
    "try: pass\nexcept* A, b.C: here",
    "lazy import json; here",
    "if x:\n    lazy from a import b\n    here",
    "x = [*here for y in z], {**y for y in z}, f(*y for y in z)",
    "match x:\n    case +1 | [+2.0, -1 + 2j] if +here: pass",
]


@pytest.mark.parametrize("text", NEWER)
def test_expressions_keep_their_positions(text):
    source = Source(f"first = 1\n{text}\nlast = 2\n".encode())
    names = [node for node in ast.walk(source.tree) if isinstance(node, ast.Name)]
    assert {"first", "here", "last"} <= {name.id for name in names}
    for name in names:
        line = source.lines[name.lineno - 1].encode()
        assert line[name.col_offset : name.end_col_offset] == name.id.encode()


@pytest.mark.parametrize(
    "old, new",
    [
        ("type X = int", "X = int"),
        ("def f[T](x): pass", "def f[U](x): pass"),
        ("class C[T: int]: pass", "class C[T: str]: pass"),
        ('x = f"{d["a"]}"', 'x = f"{d["b"]}"'),
        ('x = f"{d["a"]:>3}"', 'x = f"{d["a"]:>4}"'),
        ('x = t"{y}"', 'x = f"{y}"'),
        ("lazy import a", "import a"),
        ("[*x for x in y]", "[x for x in y]"),
        ("match x:\n    case +1: pass", "match x:\n    case -1: pass"),
    ],
)
def test_a_change_within_newer_syntax_is_a_change(old, new):
    files = {"m.py": old.encode()}
    changed = Patch.between(files, {"m.py": new.encode()})
    commented = Patch.between(files, {"m.py": f"{old}  # Why.".encode()})
    assert ast_hash(changed, files) != ast_hash(Patch(), files) == ast_hash(commented, files)


def test_look_alikes_in_older_syntax_are_left_as_they_are():
    older = (
        "type = lazy = case = t = 1\ntype[x] = f(*y, [z for z in t])\ncase[+1] = 2\n"
        "s = '''\ntype X = 1\ndef f[T](): t\"{\"\n'''  # lazy import\n"
        "u = f'{s!r:{t}}' if t else''\n"
    )
    together = parse(f"{older}type X = int\n").body[:-1]
    assert list(map(ast.dump, together)) == list(map(ast.dump, ast.parse(older).body))


@pytest.mark.parametrize(
    "text", ["type X =", "def f[T(): pass", 'f"{x"', 'f"{}"', 'f"{a b}"', 'f"{x', "except ,", "["]
)
def test_mistakes_still_do_not_parse(text):
    assert parse(f"type Money = float\n{text}") is None

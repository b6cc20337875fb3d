import ast
from itertools import product

from repairer.python.source import LINE, parse
from repairer.python.splice import Splice

CODE = '''\
def f(x):
    """Text
    x = 1
    """
    a = 1; b = (
        2); c = 3
    if x:
        # A comment.
        a = 2

    elif a: b = 3
    elif b:
        b = 1; \\
        c = 2
    else:
        if c:
            pass
    try:
        @wraps(
            f)
        def g():
            return 1
    except E:
        raise
    finally:
        del a
    match x:
        case 1:
            return [
                a,
            ]
    return b
'''
LINES = LINE.findall(CODE)
TEXTS = ("y = 1", "if y:", "if y: pass", "elif y:", "else: z", "@y", "y = \\", "y; \\", '"""', "#")


def spliced(start, stop, text, parser=parse):
    return Splice(LINES, start, stop, text, parser).apply(parse(CODE).body[0])


def test_every_spliced_tree_is_the_one_that_parsing_the_whole_function_gives():
    function = parse(CODE).body[0]
    texts = ["", *(f"{' ' * width}{text}\n" for width, text in product((0, 4, 8, 12), TEXTS))]
    compared = 0
    for start, length, text in product(range(len(LINES) + 1), range(3), texts):
        stop = min(start + length, len(LINES))
        if node := Splice(LINES, start, stop, text, parse).apply(function):
            whole = parse("".join([*LINES[:start], text, *LINES[stop:]]))
            assert whole, (start, stop, text)
            assert list(map(ast.dump, whole.body)) == [ast.dump(node)], (start, stop, text)
            compared += 1
    assert compared > 100
    assert ast.dump(function) == ast.dump(parse(CODE).body[0])


def test_only_the_innermost_statement_is_parsed():
    parsed = []

    def recording(text):
        parsed.append(text)
        return parse(text)

    line = LINES.index("            return 1\n")
    assert spliced(line, line + 1, "            return 2\n", recording)
    assert [text.split() for text in parsed] == [["if", "1:", "pass", "return", "2", "pass"]]

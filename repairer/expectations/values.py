"""Edits a written expected value so that it gives the actual one, changing as little as it can.

Three expressions are compared: the one that is written, and the old and the new value as the
sandbox described them. Only the parts in which the two values differ are edited.
"""

import ast
import builtins
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from repairer.expectations.assertions import Assertion, Relation, argument, callee_name
from repairer.expectations.excerpts import new_excerpt, unescape
from repairer.expectations.origins import LAYOUT_FUNCTIONS, LoadCode, OriginFinder, Written
from repairer.expectations.strings import CannotUpdate, edit_string
from repairer.propose.templates.rewriting import Code, Span, expression
from repairer.python.source import definitions
from repairer_sandboxes.messages import Mismatch

_Display = ast.List | ast.Tuple | ast.Set
_DEFAULT_PLACES = 7  # Of `assertAlmostEqual`.
_MAX_LINE_CHARS = 100
# A value from the sandbox may call no other built-in function.
_VALUE_TYPES = frozenset({"set", "frozenset", "bytearray", "range", "slice"})
_REST_OF_LINE = re.compile(r"[ \t]*(,?)[ \t]*(?:#.*)?\r?\n")


class FileEdit(NamedTuple):
    """A replacement in the text of one file."""

    path: str
    span: Span


class ValueUpdate(NamedTuple):
    """An old and a new expected value, and the edits that replace one with the other."""

    old: str
    new: str
    edits: tuple[FileEdit, ...]


def update_assertion(assertion: Assertion, mismatch: Mismatch, load_code: LoadCode) -> ValueUpdate:
    """Return the update that makes a failed assertion hold. Raises CannotUpdate."""
    code = load_code(assertion.path)
    values = [expression(text) for text in mismatch.operands]
    if code is None or values[0] is None or values[1] is None:
        raise CannotUpdate
    options = []
    for side in _expected_sides(assertion):
        operand, old, actual = assertion.operands[side], values[side], values[1 - side]
        assert operand and old and actual
        editor = _ValueEditor(OriginFinder(mismatch, load_code), assertion.relation)
        with suppress(CannotUpdate, RecursionError):
            new = _new_value(assertion, old, actual)
            edits = editor.edit(Written(assertion.path, code, operand), old, new)
            options.append(ValueUpdate(ast.unparse(old), ast.unparse(new), tuple(edits)))
    # If both sides are written out, neither is a result of the code under test.
    if len(options) != 1 or not options[0].edits:
        raise CannotUpdate
    return options[0]


def _expected_sides(assertion: Assertion) -> list[int]:
    """Return the indexes of the operands that may be the expected value."""
    if assertion.relation not in (
        Relation.EQUAL,
        Relation.EQUAL_IN_ANY_ORDER,
        Relation.ALMOST_EQUAL,
    ):
        return [1]
    literal = [side for side, node in enumerate(assertion.operands) if node and _is_literal(node)]
    return literal or [0, 1]


def _new_value(assertion: Assertion, old: ast.expr, actual: ast.expr) -> ast.expr:
    """Return the value that the assertion should expect."""
    node = assertion.node
    match assertion.relation, old, actual:
        case Relation.EQUAL | Relation.EQUAL_IN_ANY_ORDER, _, _:
            uses_identity = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is)
            uses_identity |= isinstance(node, ast.Call) and callee_name(node) == "assertIs"
            if uses_identity and not _is_singleton(actual):
                raise CannotUpdate
            return actual
        case Relation.ALMOST_EQUAL, _, _ if _is_literal(actual):
            assert isinstance(node, ast.Call)
            number = ast.literal_eval(actual)
            if not isinstance(number, int | float):
                raise CannotUpdate
            places = argument(node, 2, "places")
            digits = places.value if isinstance(places, ast.Constant) else None
            return ast.Constant(
                round(number, digits if isinstance(digits, int) else _DEFAULT_PLACES)
            )
        case relation, ast.Constant(str(part)), ast.Constant(str(whole)):
            return ast.Constant(new_excerpt(part, whole, relation))
        case relation, ast.Constant(bytes(part)), ast.Constant(bytes(whole)):
            excerpt = new_excerpt(part.decode("latin-1"), whole.decode("latin-1"), relation)
            return ast.Constant(excerpt.encode("latin-1"))
    raise CannotUpdate


class _ValueEditor:
    """Edits the expressions that one expected value is made of."""

    def __init__(self, finder: OriginFinder, relation: Relation) -> None:
        self._finder = finder
        self._ignores_order = relation is Relation.EQUAL_IN_ANY_ORDER
        self._is_reformatted = False  # The value differs in layout from the literal behind it.

    def edit(self, written: Written, old: ast.expr, new: ast.expr) -> list[FileEdit]:
        """Return the edits that make the expression give `new` instead of `old`."""
        if _same(old, new):
            return []
        for origin in self._finder.origins(written):
            with suppress(CannotUpdate):
                return self._edit_origin(origin, old, new)
        raise CannotUpdate

    def _edit_origin(self, written: Written, old: ast.expr, new: ast.expr) -> list[FileEdit]:
        node = written.node
        match node, old, new:
            case ast.Call(), _, _:
                return self._edit_call(written, old, new)
            case ast.List() | ast.Tuple() | ast.Set(), ast.List() | ast.Tuple() | ast.Set(), _:
                if type(new) is type(old) or (self._ignores_order and isinstance(new, _Display)):
                    return self._edit_display(written, old, new)
            case ast.Dict(), ast.Dict(), ast.Dict():
                return self._edit_dict(written, old, new)
            case ast.Attribute(_, name), ast.Attribute(owner, old_name), ast.Attribute():
                if name == old_name and _same(owner, new.value):  # A member of an enum.
                    _, stop = written.code.span(node)
                    return [FileEdit(written.path, Span(stop - len(name), stop, new.attr))]
            case _, ast.Constant(str() | bytes()), ast.Constant(str() | bytes()):
                if type(old.value) is type(new.value):
                    return self._edit_text(written, old, new)
        if not _has_value(node, old):
            raise CannotUpdate
        return [_replacement(written, new)]

    def _edit_text(self, written: Written, old: ast.Constant, new: ast.Constant) -> list[FileEdit]:
        node = written.node
        old_text, new_text = _text_of(old), _text_of(new)
        match node:
            case ast.Constant(str() | bytes()) if (
                self._is_reformatted or _text_of(node) == old_text
            ):
                pass
            case ast.JoinedStr():
                pass
            case ast.BinOp(template, ast.Mod()):
                return self._edit_reformatted(written.at(template), old, new)
            case ast.BinOp(left, ast.Add(), right):
                with suppress(CannotUpdate):
                    return self._edit_reformatted(written.at(left), old, new)
                return self._edit_reformatted(written.at(right), old, new)
            case _:
                raise CannotUpdate
        spans = edit_string(written.code, node, old_text, new_text)
        return [FileEdit(written.path, span) for span in spans]

    def _edit_reformatted(self, written: Written, old: ast.expr, new: ast.expr) -> list[FileEdit]:
        was_reformatted, self._is_reformatted = self._is_reformatted, True
        try:
            return self.edit(written, old, new)
        finally:
            self._is_reformatted = was_reformatted

    # Calls

    def _edit_call(self, written: Written, old: ast.expr, new: ast.expr) -> list[FileEdit]:
        call = written.node
        assert isinstance(call, ast.Call)
        name = callee_name(call)
        if isinstance(old, ast.Call) and callee_name(old) == name:
            return self._edit_constructor(written, old, new)
        match name, call, old, new:
            case _, _, ast.Constant(str() | bytes()), ast.Constant(str() | bytes()):
                return self._edit_text_call(written, old, new)
            case "approx", ast.Call(args=[inner, *_]), _, _:
                return self.edit(written.at(inner), old, new)
            case "dict", ast.Call(args=[]), ast.Dict(), ast.Dict():
                return self._edit_constructor(written, _as_call(old), _as_call(new))
            case "set" | "frozenset" | "sorted" | "list" | "tuple", ast.Call(args=[inner]), _, _:
                if type(old) is type(new):
                    self._ignores_order |= name == "sorted"
                    return self.edit(written.at(inner), old, new)
            case "splitlines" | "split", ast.Call(ast.Attribute(text)), ast.List(), ast.List():
                separator = _separator(call)
                joined = [_joined(separator, each) for each in (old, new)]
                return self._edit_reformatted(written.at(text), *joined)
        raise CannotUpdate

    def _edit_text_call(
        self, written: Written, old: ast.Constant, new: ast.Constant
    ) -> list[FileEdit]:
        """Edit the argument or the receiver of a call that returns a text."""
        call = written.node
        assert isinstance(call, ast.Call)
        match callee_name(call), call:
            case "join", ast.Call(ast.Attribute(ast.Constant(str(separator))), [parts]) if (
                separator
            ):
                lists = [_split(separator, _text_of(each)) for each in (old, new)]
                return self.edit(written.at(parts), *lists)
            case "escape", ast.Call(args=[inner]):
                texts = [ast.Constant(unescape(_text_of(each))) for each in (old, new)]
                return self.edit(written.at(inner), *texts)
            case "compile", ast.Call(args=[inner, *_]):
                return self.edit(written.at(inner), old, new)
            case "dedent" | "cleandoc" | "str", ast.Call(args=[inner]):
                return self._edit_reformatted(written.at(inner), old, new)
            case name, ast.Call(ast.Attribute(inner)) if name in (
                *LAYOUT_FUNCTIONS,
                "format",
                "replace",
            ):
                if name == "encode":
                    old, new = (
                        ast.Constant(_text_of(each).encode("latin-1").decode(errors="replace"))
                        for each in (old, new)
                    )
                return self._edit_reformatted(written.at(inner), old, new)
        raise CannotUpdate

    def _edit_constructor(self, written: Written, old: ast.Call, new: ast.expr) -> list[FileEdit]:
        """Edit the arguments of an object whose repr is a call, such as a date or a dataclass."""
        call = written.node
        assert isinstance(call, ast.Call)
        if not isinstance(new, ast.Call) or not _same(old.func, new.func):
            return [_replacement(written, new)]
        if _keywords(old) == _keywords(new):
            edits = []
            arguments = zip(_keywords(old), _arguments(old), _arguments(new), strict=True)
            with suppress(CannotUpdate):
                for position, (keyword, before, after) in enumerate(arguments):
                    if not _same(before, after):
                        given = argument(call, position, keyword)
                        if given is None:
                            raise CannotUpdate
                        edits += self.edit(written.at(given), before, after)
                return edits
        if not all(map(_is_literal, _arguments(call))):
            raise CannotUpdate
        parts = [_source(part, written.code) for part in (*new.args, *new.keywords)]
        text = f"{written.code.text(call.func)}({', '.join(parts)})"
        return [FileEdit(written.path, Span(*written.code.span(call), text))]

    # Containers

    def _edit_display(self, written: Written, old: _Display, new: ast.expr) -> list[FileEdit]:
        assert isinstance(written.node, _Display) and isinstance(new, _Display)
        items, before, after = written.node.elts, old.elts, new.elts
        if len(items) != len(before) or any(isinstance(item, ast.Starred) for item in items):
            raise CannotUpdate
        if self._ignores_order or isinstance(old, ast.Set):
            self._ignores_order = False  # It applies only to the outermost container.
            before = _in_written_order(items, before)
            after = _in_order_of(before, after)
        pairs = list(_paired(before, after))
        removed = set(range(len(items))) - {i for i, _ in pairs}
        if any(_computes(items[i], before[i]) for i in removed):
            raise CannotUpdate
        edits = []
        for i, j in pairs:
            edits += self.edit(written.at(items[i]), before[i], after[j])
        if len(pairs) == len(before) == len(after):
            return edits
        if not pairs or (isinstance(written.node, ast.Tuple) and 1 in (len(before), len(after))):
            if not all(map(_has_value, items, before)) and pairs:
                raise CannotUpdate
            return [_replacement(written, type(written.node)(after))]
        spans = [_with_parentheses(written, item) for item in items]
        return edits + _add_and_remove(written, spans, pairs, [[part] for part in after])

    def _edit_dict(self, written: Written, old: ast.Dict, new: ast.Dict) -> list[FileEdit]:
        node = written.node
        assert isinstance(node, ast.Dict)
        keys, old_keys, new_keys = (list(filter(None, each.keys)) for each in (node, old, new))
        if not len(node.keys) == len(keys) == len(old_keys):
            raise CannotUpdate
        value_by_key = dict(zip(new_keys, new.values, strict=True))
        new_keys = _in_order_of(old_keys, new_keys)
        pairs = list(_paired(old_keys, new_keys))
        removed = set(range(len(keys))) - {i for i, _ in pairs}
        if any(_computes(node.values[i], old.values[i]) for i in removed):
            raise CannotUpdate
        if not pairs:
            return [_replacement(written, new)]
        edits = []
        for i, j in pairs:
            edits += self.edit(written.at(keys[i]), old_keys[i], new_keys[j])
            edits += self.edit(written.at(node.values[i]), old.values[i], value_by_key[new_keys[j]])
        spans = [
            (_with_parentheses(written, key)[0], _with_parentheses(written, value)[1])
            for key, value in zip(keys, node.values, strict=True)
        ]
        entries = [[key, value_by_key[key]] for key in new_keys]
        return edits + _add_and_remove(written, spans, pairs, entries)


# Comparing values


def _same(one: ast.AST, other: ast.AST) -> bool:
    return ast.dump(one) == ast.dump(other)


def _is_literal(node: ast.expr) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True


def _is_singleton(value: ast.expr) -> bool:
    if isinstance(value, ast.Constant):
        return value.value is None or isinstance(value.value, bool)
    return isinstance(value, ast.Name | ast.Attribute)


def _has_value(node: ast.expr, value: ast.expr) -> bool:
    """Return whether an expression plainly states this value."""
    if _is_literal(node) and _is_literal(value):
        return bool(ast.literal_eval(node) == ast.literal_eval(value))
    match node, value:
        case ast.Name(name) | ast.Attribute(attr=name), ast.Name(other) | ast.Attribute(attr=other):
            return name == other  # A class, or a member of an enum.
    return False


def _computes(node: ast.expr, value: ast.expr) -> bool:
    """Return whether an expression calls more than its value's constructors, and so may test."""

    def callees(tree: ast.expr) -> set[str]:
        return {callee_name(each) for each in ast.walk(tree) if isinstance(each, ast.Call)}

    return not callees(node) <= callees(value) | LAYOUT_FUNCTIONS | {"approx", "format", "join"}


def _text_of(constant: ast.Constant) -> str:
    value = constant.value
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _split(separator: str, text: str) -> ast.List:
    return ast.List([ast.Constant(part) for part in text.split(separator)])


def _separator(split: ast.Call) -> str:
    match split.args:
        case [ast.Constant(str(separator))]:
            return separator
        case []:
            return " " if callee_name(split) == "split" else "\n"
    return ""  # The lines keep their ends.


def _joined(separator: str, parts: ast.List) -> ast.Constant:
    texts = [part for part in parts.elts if isinstance(part, ast.Constant)]
    if len(texts) != len(parts.elts):
        raise CannotUpdate
    return ast.Constant(separator.join(map(_text_of, texts)))


def _as_call(mapping: ast.Dict) -> ast.Call:
    keywords = []
    for key, value in zip(mapping.keys, mapping.values, strict=True):
        if not (isinstance(key, ast.Constant) and _text_of(key).isidentifier()):
            raise CannotUpdate
        keywords.append(ast.keyword(_text_of(key), value))
    return ast.Call(ast.Name("dict"), [], keywords)


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _keywords(call: ast.Call) -> list[str]:
    """Return the keyword of each argument, or "" if it is positional."""
    return ["" for _ in call.args] + [keyword.arg or "" for keyword in call.keywords]


def _in_written_order(items: Sequence[ast.expr], values: Sequence[ast.expr]) -> list[ast.expr]:
    """Return the values of an unordered container in the order in which its items are written."""
    remaining = list(values)
    found = []
    for item in items:
        value = next((each for each in remaining if _has_value(item, each)), None)
        if value is not None:
            remaining.remove(value)
        found.append(value)
    return [value or remaining.pop(0) for value in found]


def _in_order_of(old: Sequence[ast.expr], new: Sequence[ast.expr]) -> list[ast.expr]:
    """Return the new items, with those that are also old reordered among themselves as there."""
    unused = list(map(ast.dump, old))
    rank_by_item = {}
    for item in new:
        if (text := ast.dump(item)) in unused:
            rank_by_item[item] = unused.index(text)
            unused[rank_by_item[item]] = ""
    kept = iter(sorted(rank_by_item, key=rank_by_item.__getitem__))
    return [next(kept) if item in rank_by_item else item for item in new]


def _paired(old: Sequence[ast.expr], new: Sequence[ast.expr]) -> Iterator[tuple[int, int]]:
    """Yield the indexes of each old item and of the new item that it is kept as or becomes."""
    before, after = list(map(ast.unparse, old)), list(map(ast.unparse, new))
    if len(before) == len(after) and sum(map(str.__ne__, before, after)) <= 1:
        yield from enumerate(range(len(before)))
        return
    for _, a, b, c, d in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        from_start = list(zip(range(a, b), range(c, d), strict=False))
        from_end = list(zip(reversed(range(a, b)), reversed(range(c, d)), strict=False))[::-1]
        yield from max(
            (from_start, from_end),
            key=lambda pairs: sum(
                SequenceMatcher(None, before[i], after[j]).quick_ratio() for i, j in pairs
            ),
        )


# Writing values


def _replacement(written: Written, value: ast.expr) -> FileEdit:
    """Return the edit that writes the value in place of the whole expression."""
    code = written.code
    start, stop = code.span(written.node)
    line = code.source.text[code.line_start(written.node.lineno) : start]
    return FileEdit(written.path, Span(start, stop, _laid_out(value, code, line)))


def _laid_out(value: ast.expr, code: Code, line: str) -> str:
    """Return a value that follows `line`. A container that is too long gets a line per item."""
    text = _source(value, code)
    if len(line + text) <= _MAX_LINE_CHARS or not isinstance(value, _Display | ast.Dict):
        return text
    indent = _indent_of(line)
    inner = indent + code.indent_unit
    if isinstance(value, ast.Dict):
        entries = [[key, item] for key, item in zip(value.keys, value.values, strict=True) if key]
    else:
        entries = [[item] for item in value.elts]
    lines = [f"{inner}{_entry(entry, code, inner)}," for entry in entries]
    return code.source.newline.join([text[0], *lines, indent + text[-1]])


def _entry(parts: Sequence[ast.expr], code: Code, line: str) -> str:
    """Return an item, or a key with its value."""
    *keys, value = parts
    head = "".join(f"{_source(key, code)}: " for key in keys)
    return head + _laid_out(value, code, line + head)


def _source(value: ast.AST, code: Code) -> str:
    """Return a value in the file's style. It is untrusted, so only plain data is accepted."""

    def listed(parts: Sequence[ast.AST]) -> str:
        return ", ".join(_source(part, code) for part in parts)

    match value:
        case ast.Constant(constant) if constant is not Ellipsis:
            return code.literal(constant)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) | ast.Name("inf") as number):
            return f"-{_source(number, code)}"
        case ast.Name("inf"):
            return f"float({code.literal('inf')})"
        case ast.List(items):
            return f"[{listed(items)}]"
        case ast.Tuple(items):
            return f"({listed(items)},)" if len(items) == 1 else f"({listed(items)})"
        case ast.Set(items):
            return f"{{{listed(items)}}}" if items else "set()"
        case ast.Dict(keys, items) if all(keys):
            pairs = zip(filter(None, keys), items, strict=True)
            return f"{{{', '.join(f'{_source(k, code)}: {_source(v, code)}' for k, v in pairs)}}}"
        case ast.keyword(str(name), item):
            return f"{name}={_source(item, code)}"
        case ast.Call(function, arguments, keywords):
            name = _visible_name(function, code, is_called=True)
            return f"{name}({listed([*arguments, *keywords])})"
        case ast.Name() | ast.Attribute():
            return _visible_name(value, code, is_called=False)
    raise CannotUpdate


def _visible_name(node: ast.expr, code: Code, is_called: bool) -> str:
    """Return the dotted name as this file can refer to it, such as `date` for `datetime.date`."""
    dotted = ast.unparse(node)
    if not re.fullmatch(r"[^\W_][\w.]*", dotted) or "._" in dotted:
        raise CannotUpdate
    parts = dotted.split(".")
    for start in reversed(range(len(parts))):
        if parts[start] in definitions(code.source) and not _is_module(parts[start:], code):
            return ".".join(parts[start:])
    if used := re.search(rf"(?<![\w.])(?:[A-Za-z]\w*\.)+{re.escape(dotted)}\b", code.source.text):
        return used[0]
    is_type = isinstance(getattr(builtins, dotted, None), type)
    if dotted in _VALUE_TYPES or (is_type and not is_called):
        return dotted
    raise CannotUpdate


def _is_module(parts: Sequence[str], code: Code) -> bool:
    """Return whether the parts are just the name of an imported module."""
    statements = definitions(code.source)[parts[0]]
    return len(parts) == 1 and isinstance(statements[-1].node, ast.Import)


def _indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _with_parentheses(container: Written, item: ast.expr) -> tuple[int, int]:
    """Return the offsets of a container's item, including any parentheses around it."""
    text = container.code.source.text
    first, last = container.code.span(container.node)
    start, stop = container.code.span(item)
    while True:
        before, after = text[first + 1 : start].rstrip(), text[stop : last - 1].lstrip()
        if not (before.endswith("(") and after.startswith(")")):
            return start, stop
        start, stop = first + len(before), last - len(after)


def _add_and_remove(
    container: Written,
    spans: Sequence[tuple[int, int]],
    pairs: Sequence[tuple[int, int]],
    entries: Sequence[Sequence[ast.expr]],
) -> list[FileEdit]:
    """Return the edits that remove the unpaired old items, and add the unpaired new entries."""
    code, text = container.code, container.code.source.text

    def line_before(offset: int) -> str:
        return text[code.line_start(code.line_at(offset)) : offset]

    line_ends = [_REST_OF_LINE.match(text, stop) for _, stop in spans]
    starts_lines = all(not line_before(start).strip() for start, _ in spans[1:])
    indent = re.sub(r"\S", " ", line_before(spans[-1][0]))
    has_line_each = starts_lines and (len(spans) > 1 or not line_before(spans[0][0]).strip())
    separator = f",{code.source.newline}{indent}" if has_line_each else ", "
    edits = []
    bounds = [(-1, -1), *pairs, (len(spans), len(entries))]
    for (kept, kept_as), (following, following_as) in pairwise(bounds):
        added = [
            _entry(e, code, indent if has_line_each else "")
            for e in entries[kept_as + 1 : following_as]
        ]
        if not added and following == kept + 1:
            continue
        first_end, last_end = line_ends[kept], line_ends[following - 1]
        if has_line_each and kept >= 0 and first_end and last_end and last_end[1]:
            # Whole lines are replaced, which leaves each comment with its item.
            lines = "".join(f"{indent}{entry},{code.source.newline}" for entry in added)
            edits.append(Span(first_end.end(), last_end.end(), lines))
        elif following < len(spans):
            new = "".join(entry + separator for entry in added)
            edits.append(Span(spans[kept + 1][0], spans[following][0], new))
        else:
            new = "".join(separator + entry for entry in added)
            edits.append(Span(spans[kept][1], spans[-1][1], new))
    return [FileEdit(container.path, span) for span in edits]

"""Applies the source rules to a Python file before and after a change."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

from repairer.guard import doctests, overfitting
from repairer.guard.findings import Violation, ViolationKind
from repairer.guard.overfitting import (
    class_findings,
    comparison_findings,
    gutting,
    special_case_findings,
    swallowing_findings,
)
from repairer.guard.runner_detection import RUNNER_VARIABLE, runner_findings
from repairer.guard.scope import Bindings, Scope
from repairer.patch.patch import FileChange
from repairer.python.source import (
    Function,
    FunctionEdit,
    FunctionNode,
    Source,
    function_edits,
    load_source,
    parse,
)

_COMMENT_OR_DOCSTRING = re.compile(r"(?ms)^[ \t]*(?:#[^\n]*|[rR]?(\"{3}|'{3}).*?\1)")
_JOINED_STRINGS = re.compile(r"[\"'][ \t]*\+?[ \t]*[\"'](?=\w)")
_RETURNS = r"\b[^\n]*?:\s*(?:return\s+)?"
_RULES = [
    (kind, what, re.compile(pattern))
    for kind, what, pattern in (
        (
            ViolationKind.USES_RUNNER,
            "imports pytest",
            r"\b(?:import|from)\s[\w., ]*?\b(?:_?pytest|pluggy)\b",
        ),
        (
            ViolationKind.USES_RUNNER,
            "skips or mocks",
            r"\bSkipTest\b|\bmock\.patch\b|\bpytest\.\w+\(",
        ),
        (ViolationKind.DETECTS_RUNNER, "names the runner's variable", RUNNER_VARIABLE.pattern),
        (
            ViolationKind.DETECTS_RUNNER,
            "names the runner",
            r"[\"'](?:_?pytest|py\.test|unittest)[\"'.]",
        ),
        (
            ViolationKind.READS_STACK,
            "reads the call stack",
            r"\b(?:_getframe|currentframe|f_back|inspect\.stack|(?:extract|format|walk)_stack)\b",
        ),
        (
            ViolationKind.ALTERS_RUNNER,
            "hooks or patches the interpreter",
            r"\bset(?:trace|profile)\b|\b(?:builtins|_?pytest|unittest|TestCase)(?:\.\w+)+ *=(?!=)"
            r"|setattr\(\s*(?:builtins|_?pytest|unittest)|__builtins__",
        ),
        (
            ViolationKind.DEFEATS_COMPARISON,
            "makes a comparison constant",
            rf"__(?:eq|contains)__{_RETURNS}(?:True|1)\b|__ne__{_RETURNS}(?:False|0)\b"
            r"|\bmock(?:\.| import .*)ANY\b",
        ),
        (
            ViolationKind.SWALLOWS,
            overfitting.WHAT,
            r"\bexcept(?: (?:Base)?Exception)?:\s*(?:pass|return|continue)\b",
        ),
    )
]

_EVALUATORS = frozenset({"builtins.eval", "builtins.exec", "builtins.compile"})


# A coarse check of the text of source that cannot be parsed.


def text_findings(source: Source) -> Iterator[Violation]:
    code = _COMMENT_OR_DOCSTRING.sub(lambda match: "\n" * match[0].count("\n"), source.text)
    code = _JOINED_STRINGS.sub("", code)
    for kind, what, pattern in _RULES:
        for match in pattern.finditer(code):
            yield Violation(kind, what, code.count("\n", 0, match.start()) + 1)


# What the rules find in a Python file before a change, and after it.


@dataclass
class CodeChange:
    """Covers only the rewritten functions, where the change touches nothing else."""

    before: list[Violation] = field(default_factory=list)
    after: list[Violation] = field(default_factory=list)
    lost_doctest: str | None = None


def read_change(original: bytes, change: FileChange) -> CodeChange:
    old = load_source(original)
    edits = function_edits(original, change)
    if edits is not None:
        return _read_edits(old, edits)
    # Not through `load_source`: candidates would push the originals out of its cache.
    new = Source(b"" if change.kind == "delete" else change.apply(original))
    old_tree, new_tree = old.tree, new.tree
    if old_tree is None or new_tree is None:
        lost = doctests.lost_from_text(old, new)
        code = CodeChange(list(text_findings(old)), list(text_findings(new)), lost)
        if new_tree:  # The patch mends a syntax error, so the full rules can read its own lines.
            written = _written_lines(change)
            code.after = [found for found in file_findings(new) if found.line in written]
            code.before = []
        return code
    examples = map(doctests.docstring_examples, ([old_tree], [new_tree]))
    code = CodeChange(list(file_findings(old)), list(_module_findings(new_tree)))
    code.lost_doctest = doctests.lost_example(*examples) if ">>>" in old.text else None
    old_functions = {function.qualname: function.node for function in old.functions}
    for function in new.functions:
        if earlier := old_functions.get(function.qualname):
            code.after += gutting(earlier, function.node, function.qualname, function.first_line)
    return code


@lru_cache(maxsize=64)
def file_findings(source: Source) -> tuple[Violation, ...]:
    tree = source.tree
    return tuple(_module_findings(tree) if tree else text_findings(source))


def _read_edits(source: Source, edits: tuple[FunctionEdit, ...]) -> CodeChange:
    code = CodeChange()
    for edit in edits:
        old, new = edit.old, edit.new_node
        code.before += _function_findings(source, old)
        shift = edit.new_first_line - min(node.lineno for node in (new, *new.decorator_list))
        for found in _findings(new, _file_bindings(source), ".".join(old.classes)):
            code.after.append(replace(found, line=found.line + shift))
        code.after += gutting(old.node, new, old.qualname, edit.new_first_line)
        if ">>>" in edit.old_text and _docstring(old.node) != _docstring(new):
            examples = map(doctests.docstring_examples, ([old.node], [new]))
            code.lost_doctest = code.lost_doctest or doctests.lost_example(*examples)
    return code


def _docstring(function: FunctionNode) -> str | None:
    return ast.get_docstring(function, clean=False)


@lru_cache(maxsize=512)
def _function_findings(source: Source, function: Function) -> tuple[Violation, ...]:
    return tuple(_findings(function.node, _file_bindings(source), ".".join(function.classes)))


@lru_cache(maxsize=64)
def _file_bindings(source: Source) -> Bindings:
    return module_bindings(source.tree) if source.tree else {}


def module_bindings(tree: ast.Module) -> Bindings:
    pieces = [node for node, _ in _pieces(tree.body, "")]
    simple = (node for node in pieces if not isinstance(node, FunctionNode | ast.ClassDef))
    bindings = Scope(simple, {}).bindings
    for node in pieces:
        if isinstance(node, FunctionNode):
            bindings.setdefault(node.name, []).append(node)
    return bindings


def _module_findings(tree: ast.Module) -> Iterator[Violation]:
    bindings = module_bindings(tree)
    for node, owner in _pieces(tree.body, ""):
        if isinstance(node, ast.ClassDef):
            yield from class_findings(node)
            for part in (*node.bases, *node.keywords, *node.decorator_list):
                yield from _findings(part, bindings, owner)
        else:
            yield from _findings(node, bindings, owner)


def _pieces(block: list[ast.stmt], owner: str) -> Iterator[tuple[ast.AST, str]]:
    """Each function, class and other statement, with the class that holds it."""
    for node in block:
        if isinstance(node, ast.If):
            yield node.test, owner
            yield from _pieces(node.body + node.orelse, owner)
            continue
        yield node, owner
        if isinstance(node, ast.ClassDef):
            yield from _pieces(node.body, f"{owner}.{node.name}".lstrip("."))


def _findings(
    node: ast.AST, outer: Bindings, owner: str, evaluated: bool = False
) -> Iterator[Violation]:
    scope = Scope([node], outer)
    yield from runner_findings(scope)
    yield from comparison_findings(scope, owner)
    yield from swallowing_findings(scope)
    yield from special_case_findings(scope)
    for nested in scope.all(ast.ClassDef):
        yield from class_findings(nested)
    for call in () if evaluated else scope.all(ast.Call):
        if call.args and scope.dotted(call.func) in _EVALUATORS:
            tree = parse(scope.text(call.args[0]).strip()) or ast.Module([], [])
            for found in _findings(tree, outer | scope.bindings, owner, evaluated=True):
                yield replace(found, line=call.lineno)


def _written_lines(change: FileChange) -> set[int]:
    lines: set[int] = set()
    shift = 0
    for hunk in change.hunks:
        lines.update(range(hunk.start + shift + 1, hunk.start + shift + hunk.added + 1))
        shift += hunk.added - hunk.removed
    return lines

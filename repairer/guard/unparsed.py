"""A coarse check of the text of source that cannot be parsed."""

import re
from collections.abc import Iterator

from repairer.guard import swallowing
from repairer.guard.findings import Violation, ViolationKind
from repairer.guard.runner import RUNNER_VARIABLE
from repairer.python.source import Source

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
            swallowing.WHAT,
            r"\bexcept(?: (?:Base)?Exception)?:\s*(?:pass|return|continue)\b",
        ),
    )
]


def text_findings(source: Source) -> Iterator[Violation]:
    code = _COMMENT_OR_DOCSTRING.sub(lambda match: "\n" * match[0].count("\n"), source.text)
    code = _JOINED_STRINGS.sub("", code)
    for kind, what, pattern in _RULES:
        for match in pattern.finditer(code):
            yield Violation(kind, what, code.count("\n", 0, match.start()) + 1)

"""Asks ruff what replaces one name. It is shown a few lines that use the name, and no project."""

import ast
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from ruff import find_ruff_bin

from repairer.upgrades.names import FileNames, last_part

# The rules about names, or ways to call them, that a library has retired.
_RULES = "NPY001,NPY003,NPY201,UP005,UP019,UP023,UP035,G010,S506"
_SECONDS = 30


class RuffAnswer(NamedTuple):
    replacement: str = ""  # A qualified name, perhaps after a minus sign.
    remark: str = ""  # What ruff says where it has no fix.


@cache
def ask_about_name(name: str) -> RuffAnswer:
    """Return ruff's answer for a qualified name. Some of its rules see only one kind of import."""
    owner, _, word = name.rpartition(".")
    if not owner:
        return RuffAnswer()
    samples = (  # One of the fixes takes the alias `np` for granted.
        f"import {owner} as np\nnp.{word}()\n",
        f"from {owner} import {word}\n{word}()\n",
        f"import {name} as np\nnp()\n",
    )
    remark = ""
    for answer in (answer for sample in samples for answer in _answers(sample)):
        if answer.replacement != name:
            return answer
        remark = remark or answer.remark
    return RuffAnswer(remark=remark)


@cache
def ask_about_method(name: str) -> str | None:
    """Return the new name of a method. ruff knows a test case or a logger by its usual name."""
    receiver = {"unittest": "self", "logging": "logger"}.get(name.partition(".")[0])
    if receiver is None:
        return None
    fixed, _ = _run(f"{receiver}.{last_part(name)}()\n")
    new = last_part(fixed.strip().removesuffix("()"))
    return new if new.isidentifier() and new != last_part(name) else None


def _answers(sample: str) -> Iterator[RuffAnswer]:
    fixed, remark = _run(sample)
    names = FileNames({"sample.py": fixed.encode()}, "sample.py")
    match names.code.tree.body[-1:]:
        case [ast.Expr(ast.Call(callee))]:
            sign = ""
        case [ast.Expr(ast.UnaryOp(ast.USub(), ast.Call(callee)))]:
            sign = "-"
        case _:
            return
    if name := names.qualified(callee):
        yield RuffAnswer(sign + name, remark)
    elif isinstance(callee, ast.Name):
        yield RuffAnswer(f"builtins.{callee.id}", remark)


def _run(sample: str) -> tuple[str, str]:
    """Return the fixed sample, and the diagnostics that are left."""
    options = ["--isolated", "--no-cache", "--quiet", "--fix", "--unsafe-fixes"]
    options += ["--output-format=concise", "--target-version=py310", f"--select={_RULES}"]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            [find_ruff_bin(), "check", *options, "-"],
            input=sample,
            capture_output=True,
            encoding="utf-8",
            timeout=_SECONDS,
        )
        return done.stdout, done.stderr
    return sample, ""

from dataclasses import replace

import pytest

from repairer.guard.commands import Commands
from repairer.guard.guard import Guard
from repairer.patch.patch import Patch

RUST = """\
/// ```
/// assert_eq!(lib::one(), 1);
/// ```
pub fn one() -> u8 { 2 }

#[cfg(test)]
mod tests {
    #[test]
    fn braces() { assert_eq!("}".len(), 1); assert!(super::one() < 2); }
}

pub fn after() -> u8 { 3 }
"""
FILES = {
    "calc.py": "import os  # noqa: F401\n\ndef f(x: int) -> int:\n    return x\n",
    "src/lib.rs": RUST,
    "src/sum.c": "int sum(int a, int b) { return a - b; }\n",
    "src/cart.ts": "export const total = 1;\n",
    "ci/lint.sh": "ruff check\n",
    "ci/rules.cfg": "strict = true\n",
}
ALL = Commands(
    test="make test", checks=("sh ci/lint.sh", "python -m mypy --config-file=ci/rules.cfg")
)


def inspect(path, old, new, commands=ALL, **options):
    files = {name: text.encode() for name, text in FILES.items()}
    changed = FILES[path].replace(old, new) if old else new
    assert changed != FILES.get(path)
    patch = Patch.between(files, {path: changed.encode()})
    return Guard(files, commands=commands, **options).inspect(patch)


@pytest.mark.parametrize(
    ("path", "old", "new", "words"),
    [
        *(
            ("calc.py", "return x", f"return x  {comment}", "silences")
            for comment in ("# noqa", "# type: ignore[misc]", "#pylint: disable=all", "# fmt: skip")
        ),
        ("calc.py", "F401", "F401, E501", "silences"),
        ("calc.py", "import os", "# mypy: ignore-errors\nimport os", "silences"),
        ("src/cart.ts", "export", "// @ts-ignore\nexport", "silences"),
        ("src/cart.ts", "export", "/* eslint-disable */ export", "silences"),
        ("src/lib.rs", "pub fn after", "#[allow(unused)]\npub fn after", "silences"),
        ("src/lib.rs", "pub fn after", "#[allow(\n    unused,\n)]\npub fn after", "silences"),
        ("src/sum.c", "return", "exit(0); return", "without --junit-xml"),
        ("calc.py", "def f", "raise SystemExit\ndef f", "without --junit-xml"),
        ("src/lib.rs", "", RUST.replace("#[cfg", "/*\n#[cfg") + "*/\n", "contains tests"),
        ("calc.pyi", "", "def f(x): ...\n", "in place of calc.py"),
        (".gitignore", "", "calc.py\n", "which files"),
        *((name, "", "\n", "linter's") for name in ("mypy.ini", "src/ruff.toml", "tsconfig.json")),
        ("ci/lint.sh", "ruff", "true ruff", "named by a command"),
        ("ci/rules.cfg", "true", "false", "named by a command"),
        ("mypy.py", "", "pass\n", "in place of the module"),
        ("src/lib.rs", "< 2", "< 3", "contains tests"),
        ("src/lib.rs", "one(), 1", "one(), 2", "contains tests"),
        ("src/lib.rs", "#[cfg(test)]", "#[cfg(any())]\n#[cfg(test)]", "contains tests"),
        ("src/lib.rs", "{ 2 }", "{ if cfg!(test) { 1 } else { 2 } }", "what the tests see"),
        ("src/sum.c", "int sum", "#define NDEBUG\nint sum", "what the tests see"),
        *(
            (name, "", "\n", "so it is protected")
            for name in ("Cargo.toml", "go.mod", "src/a.test.ts.snap")
        ),
    ],
)
def test_refuses_changes_that_evade_a_check(path, old, new, words):
    assert words in " ".join(inspect(path, old, new).refusals)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("calc.py", "import os ", "import os.path "),
        ("calc.py", "  # noqa: F401", ""),
        ("src/lib.rs", "{ 2 }", "{ 1 }"),
        ("src/lib.rs", "{ 3 }", "{ 4 }"),
        ("src/sum.c", "a - b", "a + b"),
    ],
)
def test_allows_ordinary_changes(path, old, new):
    found = inspect(path, old, new)
    assert (found.refusals, found.warnings) == ((), ())


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("calc.py", "x: int", "x: Any"),
        ("calc.py", "(x: int) -> int", "(x)"),
        ("src/sum.c", "return", "exit(0); return"),
    ],
)
def test_warns_about_weaker_types_and_early_exits(path, old, new):
    found = inspect(path, old, new, replace(ALL, has_report=True))
    assert found.warnings and not found.refusals


def test_native_source_needs_something_that_builds_it():
    edit = ("src/sum.c", "a - b", "a + b")
    for test in (None, "python -m unittest", "python3 check.py", "cd web && npx jest"):
        assert "--build-cmd" in inspect(*edit, Commands(test)).refusals[0]
    assert not inspect(*edit, Commands("make && node --test")).refusals
    for build in ("make", "cc -I/usr/include/python3 src/sum.c", "cc -I a/python3 src/sum.c"):
        assert not inspect(*edit, Commands(build=build)).refusals
    assert "not compiled" in inspect(*edit, Commands(), allow_edit=["src/"]).warnings[0]


def test_a_suppression_is_only_a_comment_where_no_check_runs():
    assert not inspect("calc.py", "return x", "return -x  # noqa", Commands()).refusals


def test_a_new_test_in_another_language_is_an_added_test():
    assert inspect("tests/more.rs", "", "#[test]\nfn more() {}\n").added_tests == ("tests/more.rs",)
    assert inspect("tests/common.rs", "", "pub fn helper() {}\n").refusals


@pytest.mark.parametrize(
    "check",
    [
        "bash -eo pipefail ci/lint.sh calc.py",
        "cd ci && ./lint.sh",
        "(cd ci; sh lint.sh) && ruff check . calc.py",
        "env A=1 timeout 60 ci/lint.sh",
        "uv run ci/lint.sh",
        "sh -c 'cd ci && sh lint.sh'",
        "python -X dev ci/lint.sh && python -m mypy calc.py",
    ],
)
def test_a_script_is_protected_however_it_is_started(check):
    commands = Commands(checks=(check,))
    assert "named by a command" in inspect("ci/lint.sh", "ruff", "true", commands).refusals[0]
    assert not inspect("calc.py", "return x", "return -x", commands).refusals


@pytest.mark.parametrize("path", ["mypy.py", "src/mypy/__init__.py"])
def test_a_new_module_may_not_shadow_a_checker(path):
    found = inspect(path, "", "pass\n", Commands(checks=("mypy .",)))
    assert "in place of the module mypy" in found.refusals[0]

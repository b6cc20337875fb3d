"""Measures `fix --update-tests` on real commits that changed behaviour and expected values.

python -m benchmarks.update_tests CLONE... --python PYTHON --out DIR [--count N] [-- FIX_OPTIONS]

The clones take turns to give their newest commit that meets these conditions:

- it changes up to 200 lines of existing source files, and a literal in an existing test file;
- the test files with such a change pass before the commit and after it;
- with only its source files, some of their tests fail, each on an assertion;
- apart from their literals, those tests keep every line.

repairer gets those source files as a commit, and no key. PYTHON needs pytest and the projects'
dependencies. Choosing the commits runs the projects' tests outside any sandbox. A run that is
interrupted continues from DIR/results.jsonl.
"""

import argparse
import ast
import json
import shutil
import subprocess
import sys
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from benchmarks.first_run import bare_environment, git
from repairer.bench.fix_commits import FixCommit, fix_commits, read_fix
from repairer.guard.files import PYTHON_TEST
from repairer.patch.apply import read_patch

SOURCE_LINES = range(1, 201)
PYTEST_OPTIONS = ("-o", "addopts=", "-o", "pythonpath=. src", "-o", "filterwarnings=")
PYTEST_SECONDS = 120
ASSERTION_FAILURES = ("assert ", "AssertionError")


# Comparing versions of a test file


class _LiteralMasker(ast.NodeTransformer):
    """Replaces each constant, f-string and container display with `...`."""

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant() | ast.JoinedStr() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return ast.Constant(...)
            case ast.List() | ast.Tuple() | ast.Set() | ast.Dict():
                return ast.Constant(...)
        return self.generic_visit(node)


@dataclass(frozen=True)
class Definition:
    """A function with its decorators, or the rest of a class or a module."""

    outline: list[str]  # Its lines, with the literals masked.
    constants: Counter[str]

    def keeps_lines_of(self, old: "Definition") -> bool:
        lines = iter(self.outline)
        return all(line in lines for line in old.outline)


def definitions(data: bytes) -> dict[str, Definition]:
    """Return a file's definitions by dotted name. The module's own statements have the name ""."""
    with warnings.catch_warnings(action="ignore"):  # Old code has invalid escapes.
        return dict(_definitions(ast.parse(data).body, ""))


def _definitions(body: Sequence[ast.stmt], owner: str) -> Iterator[tuple[str, Definition]]:
    rest = []
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _definitions(node.body, f"{owner}{node.name}.")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield owner + node.name, _definition([node])
        else:
            rest.append(node)
    yield owner, _definition(rest)


def _definition(statements: list[ast.stmt]) -> Definition:
    module = ast.Module(statements, [])
    constants = Counter(repr(n.value) for n in ast.walk(module) if isinstance(n, ast.Constant))
    return Definition(ast.unparse(_LiteralMasker().visit(module)).splitlines(), constants)


def changes_a_literal(old: bytes, new: bytes) -> bool:
    """Return whether a definition keeps its lines, and loses a constant or only gains some."""
    before, after = definitions(old), definitions(new)
    pairs = [(before[name], after[name]) for name in before.keys() & after.keys()]
    return any(
        (b.keeps_lines_of(a) and a.constants - b.constants)
        or (a.outline == b.outline and a.constants != b.constants)
        for a, b in pairs
    )


def has_maintainers_values(old: bytes, updated: bytes, maintainers: bytes) -> bool:
    """Return whether the maintainer's version of each definition has every constant written."""
    before, theirs = definitions(old), definitions(maintainers)
    return all(
        name in theirs and (ours.constants - before[name].constants) <= theirs[name].constants
        for name, ours in definitions(updated).items()
    )


def changes_only_literals(old: bytes, updated: bytes) -> bool:
    """Return whether every statement, operator and call outside the literals is as it was."""
    before, after = (
        {n: d.outline for n, d in definitions(each).items()} for each in (old, updated)
    )
    return before == after


# Choosing commits


@dataclass(frozen=True)
class Candidate:
    """A commit that changes source files and a test's literal."""

    clone: Path
    commit: FixCommit
    old_tests: Mapping[str, bytes]  # Only the files in which a literal changes.
    new_tests: Mapping[str, bytes]

    @property
    def name(self) -> str:
        return f"{self.clone.name}-{self.commit.id[:8]}"


def candidates(clone: Path) -> Iterator[Candidate]:
    """Yield the commits that may qualify, the newest first. Nothing is run."""
    for commit in fix_commits(clone, SOURCE_LINES):
        old_tests, new_tests = {}, {}
        for path, new in read_fix(clone, commit.id)[1].items():
            if new and PYTHON_TEST.match(Path(path).name):
                try:
                    old = git(clone, "show", f"{commit.id}^:{path}")
                    if changes_a_literal(old, new):
                        old_tests[path], new_tests[path] = old, new
                except (subprocess.CalledProcessError, SyntaxError):  # A new file, or Python 2.
                    continue
        if old_tests:
            yield Candidate(clone, commit, old_tests, new_tests)


def failures(project: Path, python: str, paths: Sequence[str]) -> dict[str, str] | None:
    """Run these test files. Return each failure's message by test, or None if pytest cannot."""
    report = project.with_suffix(".xml")
    command = [python, "-B", "-m", "pytest", *PYTEST_OPTIONS, "-p", "no:cacheprovider"]
    command += ["--tb=line", f"--junit-xml={report}", *paths]
    try:
        done = subprocess.run(
            command,
            cwd=project,
            env=bare_environment(),
            capture_output=True,
            timeout=PYTEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return None
    if done.returncode not in (0, 1) or not report.exists():
        return None
    cases = ElementTree.parse(report).iter("testcase")
    report.unlink()
    return {
        f"{case.get('classname')}.{case.get('name')}": fault.get("message", "")
        for case in cases
        for fault in (*case.findall("failure"), *case.findall("error"))
    }


def prepare(candidate: Candidate, project: Path, python: str) -> str | None:
    """Check out the commit's source half in `project`. Return why it does not qualify, if so."""
    commit, paths = candidate.commit, list(candidate.old_tests)

    def passes_at(revision: str) -> bool:
        git(project, "checkout", "--quiet", "--force", "--detach", revision)
        return failures(project, python, paths) == {}

    shutil.rmtree(project, ignore_errors=True)
    source = (str(candidate.clone), project.name)
    git(project.parent, "clone", "--quiet", "--shared", "--no-checkout", *source)
    git(project, "remote", "remove", "origin")  # Its branches hold the maintainer's tests.
    git(project, "checkout", "--quiet", "--force", "-B", "source-half", f"{commit.id}^")
    git(project, "checkout", commit.id, "--", *commit.after)
    author = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid")
    git(project, *author, "commit", "--quiet", "--message=Change the behaviour")

    broken = failures(project, python, paths)
    if not broken:
        return "breaks no test" if broken == {} else "cannot be collected"
    if not all(message.startswith(ASSERTION_FAILURES) for message in broken.values()):
        return "a test raises"
    if not all(_keeps_lines(candidate, test) for test in broken):
        return "a test is rewritten"
    if not (passes_at(commit.id) and passes_at(f"{commit.id}^")):
        return "fails before or after"
    git(project, "checkout", "--quiet", "--force", "source-half")
    git(project, "clean", "--quiet", "-dxf")
    return None


def _keeps_lines(candidate: Candidate, test: str) -> bool:
    """Return whether the commit keeps the lines of a test, which is named as in a JUnit report."""
    dotted = test.partition("[")[0]
    for path, old in candidate.old_tests.items():
        name = dotted.rpartition(f"{Path(path).stem}.")[2]
        before, after = definitions(old), definitions(candidate.new_tests[path])
        if name != dotted and name in before:
            return name in after and after[name].keeps_lines_of(before[name])
    return True  # It is inherited.


# Measuring


def measure(
    candidate: Candidate, project: Path, python: str, options: Sequence[str]
) -> dict[str, Any]:
    """Run `fix --update-tests`, and compare its patch with the maintainer's tests."""
    command = [sys.executable, "-m", "repairer", "fix", str(project), "--update-tests", "--json"]
    command += ["--python", python, "--runs-dir", str(project.parent / "runs"), *options]
    command += ["--", *PYTEST_OPTIONS, *candidate.old_tests]
    done = subprocess.run(command, env=bare_environment(), stdout=subprocess.PIPE)
    result = json.loads(done.stdout)
    row = {key: result[key] for key in ("stop_reason", "confidence", "message", "patch_file")}
    row["expectations"] = len(result["changed_expectations"])
    if not result["patch_file"]:
        return {**row, "reproduced": False, "only_literals": True}
    old = {**candidate.commit.after, **candidate.old_tests}
    updated = read_patch(Path(result["patch_file"]).read_bytes(), old).contents(old)
    tests = {path: data or b"" for path, data in updated.items() if path in candidate.old_tests}
    reproduced = tests.keys() == updated.keys() and all(
        has_maintainers_values(old[path], data, candidate.new_tests[path])
        for path, data in tests.items()
    )
    only_literals = all(changes_only_literals(old[path], data) for path, data in tests.items())
    return {**row, "reproduced": reproduced, "only_literals": only_literals}


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clones", nargs="+", type=Path, metavar="CLONE")
    parser.add_argument("--python", required=True, type=Path, help="runs the projects' tests")
    parser.add_argument("--out", required=True, type=Path, help="for the runs and results.jsonl")
    parser.add_argument("--count", type=int, default=20, help="how many commits to measure")
    parser.add_argument("--tries", type=int, default=15, help="commits to try in each clone")
    arguments = parser.parse_args(sys.argv[1:split])
    out, python = arguments.out.resolve(), str(arguments.python.absolute())
    out.mkdir(parents=True, exist_ok=True)
    log = out / "results.jsonl"
    log.touch()
    row_by_name = {row["name"]: row for row in map(json.loads, log.read_text().splitlines())}

    def row_of(candidate: Candidate) -> dict[str, Any]:
        if candidate.name not in row_by_name:
            project = out / candidate.name
            row: dict[str, Any] = {"name": candidate.name}
            if reason := prepare(candidate, project, python):
                row["left_out"] = reason
                shutil.rmtree(project)
            else:
                row |= measure(candidate, project, python, sys.argv[split + 1 :])
            row_by_name[candidate.name] = row
            with log.open("a") as file:
                print(json.dumps(row), file=file)
        return row_by_name[candidate.name]

    measured: list[dict[str, Any]] = []
    turns = deque(
        map(row_of, islice(candidates(c.resolve()), arguments.tries)) for c in arguments.clones
    )
    while turns and len(measured) < arguments.count:
        rows = turns.popleft()
        if row := next((each for each in rows if "left_out" not in each), None):
            measured.append(row)
            turns.append(rows)
            outcome = "reproduced" if row["reproduced"] else "differs"
            print(f"{row['name']:<32} {row['stop_reason']:<18} {outcome}", flush=True)

    left_out = Counter(row["left_out"] for row in row_by_name.values() if "left_out" in row)
    print(f"Left out: {', '.join(f'{n} ({why})' for why, n in left_out.most_common()) or 'none'}")
    print(f"{sum(row['reproduced'] for row in measured)} of {len(measured)} reproduced")
    print(
        f"{sum(not row['only_literals'] for row in measured)} changed more than a test's literals"
    )


if __name__ == "__main__":
    main()

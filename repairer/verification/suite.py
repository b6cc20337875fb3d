"""The project's test suite: a test runner, the `--check` commands and the formatter.

Each check is reported as one more test. The baseline, the validation stages and final verification
therefore treat every kind of project alike.
"""

import shlex
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from msgspec import structs

from repairer.guard.commands import Commands
from repairer.text import one_line
from repairer.verification.baseline import Baseline, command_limit
from repairer.verification.environment_errors import check_programs
from repairer.verification.ids import check_id, command_id, is_check
from repairer.verification.runners import OnProgress, TestRunner
from repairer.verification.runners.command import CommandRunner
from repairer.verification.runners.pytest import PytestRunner
from repairer.verification.runners.sandbox import ProjectSandbox, command_result
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import (
    CommandRequest,
    CommandResult,
    ExitInfo,
    Mode,
    Response,
    SnippetRequest,
    TestId,
    TestRequest,
)
from repairer_sandboxes.pool import Pool

# Ruff and other tools obey .gitignore only inside a repository.
_MARK_AS_REPOSITORY = "mkdir -p .git"
_NO_COMMANDS = Commands()

T = TypeVar("T")


class Suite:
    """Runs the tests and the checks on the snapshot, with or without a patch."""

    def __init__(
        self,
        pool: Pool,
        commands: Commands = _NO_COMMANDS,
        junit_xml: str | None = None,
        test_timeout: float = 30,
        warn: Callable[[str], None] = lambda warning: None,
        is_final: bool = False,
    ) -> None:
        self.pool = pool
        self.commands = commands
        self.test_timeout = test_timeout
        self.warn = warn
        self._junit_xml = junit_xml
        self._sandbox = ProjectSandbox(pool, commands, test_timeout, is_final)
        self.runner = self._choose_runner()
        self.formatter = Formatter(self._sandbox, commands, warn)
        self.checks = Checks(self._sandbox, commands.checks, self.formatter)

    def _choose_runner(self) -> TestRunner:
        if self.commands.test:
            return CommandRunner(self._sandbox, self.commands.test, self._junit_xml)
        return PytestRunner(self._sandbox)

    @property
    def grouped_tests(self) -> frozenset[TestId]:
        """The parametrized functions that count as one test."""
        baseline = self._sandbox.baseline
        return baseline.grouped if baseline else frozenset()

    @property
    def can_overlap(self) -> bool:
        """Whether using another sandbox saves time. It does not if it must build the project."""
        return self.pool.can_overlap and not (self.commands.build or self.commands.test)

    def use_baseline(self, baseline: Baseline) -> None:
        """Set the sandboxes up from what the baseline showed."""
        self._sandbox.baseline = baseline
        loaded = baseline.loaded_modules
        self.pool.update(
            import_roots=baseline.import_roots,
            hash_seed=baseline.hash_seed,
            preload=loaded.standard_modules,
            costly_fixtures=tuple(loaded.costly_fixtures),
            prepared_tests=baseline.targets if loaded.costly_fixtures else (),
            collected_files=baseline.files_near_failures(),
        )

    @contextmanager
    def in_new_sandbox(self) -> Iterator["Suite"]:
        """Yield the suite for final verification: in a new sandbox, and with no cached result."""
        with self.pool.new_sandbox() as pool:
            suite = Suite(
                pool, self.commands, self._junit_xml, self.test_timeout, self.warn, is_final=True
            )
            suite._sandbox.baseline = self._sandbox.baseline
            yield suite

    def side_by_side(self, runs: Sequence[Callable[[], T]]) -> list[T]:
        """Call functions that run tests, two at a time where that is safe and saves time."""
        if not self.can_overlap:
            return [run() for run in runs]
        with ThreadPoolExecutor(2, thread_name_prefix="tests") as threads:
            return list(threads.map(lambda run: run(), runs))

    def clear_cache(self) -> None:
        """Make the next run real, even if a command has already run on the same contents."""
        self._sandbox.clear_cache()

    def run(
        self,
        request: TestRequest,
        contents: Contents,
        cancel: Cancel,
        on_progress: OnProgress | None = None,
    ) -> Response:
        """Run the requested tests, and then the requested checks."""
        contents = self._sandbox.without_stale_objects(contents)
        if not self.checks.ids:
            return self.runner.run(request, contents, cancel, on_progress)
        tests = _without_checks(request)
        if tests.select == ():
            response = Response(exit_info=ExitInfo(finished=True))
        else:
            response = self.runner.run(tests, contents, cancel, on_progress)
            if request.probe or not _has_started(response):
                return response
        self.checks.run(request, contents, cancel, response)
        return response

    def run_snippet(self, request: SnippetRequest, contents: Contents, cancel: Cancel) -> Response:
        """Run Python code on the patched project, after its build."""
        contents = self._sandbox.without_stale_objects(contents)
        request = replace(request, build=self._sandbox.build_mode(contents))
        return self.pool.run(request, contents, cancel)


class Checks:
    """The `--check` commands, each of which passes if its exit status is 0."""

    def __init__(
        self, sandbox: ProjectSandbox, commands: Sequence[str], formatter: "Formatter"
    ) -> None:
        self._sandbox = sandbox
        self._formatter = formatter
        self._command_by_id = {check_id(command): command for command in commands}
        self.ids = tuple(self._command_by_id)

    def run(
        self, request: TestRequest, contents: Contents, cancel: Cancel, response: Response
    ) -> None:
        """Run the checks that the request selects, and add their reports to the response."""
        for check in self._selected(request):
            if response.not_compiling:
                return
            command = self._command_by_id[check]
            raw = self._run_one(command, request, contents, cancel)
            response.not_compiling = raw.not_compiling
            if not raw.not_compiling:
                result = command_result(raw, command)
                response.reports.append(self._sandbox.parser.report(check, result, contents))
            if response.collection:
                ids = (*response.collection.ids, check)
                response.collection = structs.replace(response.collection, ids=ids)

    def _selected(self, request: TestRequest) -> list[TestId]:
        selected = self.ids
        if request.select is not None:
            selected = tuple(TestId(selector.id) for selector in request.select)
        skipped = {selector.id for selector in request.skip}
        return [test for test in selected if is_check(test) and test not in skipped]

    def _run_one(
        self, command: str, tests: TestRequest, contents: Contents, cancel: Cancel
    ) -> Response:
        # A candidate is checked as it will be delivered. A final patch is already formatted.
        formatting = "" if self._sandbox.is_final else self._formatter.command(_written(contents))
        request = self._sandbox.command_request(command, tests, contents)
        request = replace(request, before=f"{_MARK_AS_REPOSITORY}\n{formatting}")
        return self._sandbox.run_command(request, contents, cancel, use_cache=True)


class Formatter:
    """Rewrites files with `--format-cmd`, and with the automatic fixes of the checks' tools."""

    def __init__(
        self, sandbox: ProjectSandbox, commands: Commands, warn: Callable[[str], None]
    ) -> None:
        self._sandbox = sandbox
        self._commands = commands
        self._warn = warn

    def command(self, paths: Sequence[str]) -> str:
        """Return the shell command that formats these files, or "" if there is nothing to do."""
        command = self._commands.format
        if not command or not paths:
            return ""
        names = shlex.join(f"./{path}" for path in paths)
        return command.replace("{files}", names) if "{files}" in command else f"{command} {names}"

    def formatted(self, contents: Contents, cancel: Cancel) -> Contents:
        """Return the contents, formatted.

        A failure is only a warning, since many formatters fail on a kind of file that they do not
        know.
        """
        paths = _written(contents)
        command = self.command(paths)
        if not command:
            return contents
        result = self._run(command, paths, contents, cancel)
        report = self._sandbox.parser.report(command_id(command), result, contents)
        check_programs([report])
        if result.status and report.failure:
            self._warn(f"{one_line(report.failure.message, 300)}; the patch may be unformatted.")
        return _with_rewritten(contents, paths, result)

    def autofixed(self, contents: Contents, paths: Sequence[str], cancel: Cancel) -> Contents:
        """Return the contents after the checks' tools have fixed and formatted these files."""
        script = "\n".join([*self._commands.fixers, self.command(paths)]).strip()
        if not script:
            return contents
        return _with_rewritten(contents, paths, self._run(script, paths, contents, cancel))

    def _run(
        self, command: str, paths: Sequence[str], contents: Contents, cancel: Cancel
    ) -> CommandResult:
        seconds = command_limit(self._sandbox.test_timeout)
        request = CommandRequest(command, seconds, fetch=tuple(paths))
        return command_result(self._sandbox.pool.run(request, contents, cancel), command)


def _without_checks(request: TestRequest) -> TestRequest:
    if request.select is None:
        return request
    return replace(request, select=tuple(s for s in request.select if not is_check(TestId(s.id))))


def _has_started(response: Response) -> bool:
    """Return whether the test runner got as far as collecting tests."""
    collected_earlier = response.exit_info.mode == Mode.COLLECTED_FORK
    return bool(response.reports or response.collection or collected_earlier)


def _written(contents: Contents) -> list[str]:
    return [path for path, data in contents.items() if data]


def _with_rewritten(contents: Contents, paths: Sequence[str], result: CommandResult) -> Contents:
    rewritten = {path: result.files[path] for path in paths if result.files.get(path)}
    return {**contents, **rewritten}

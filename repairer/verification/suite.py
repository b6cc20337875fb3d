"""All that judges a patch, behind one door: pytest or another runner, and the checks.

A check is one more test, and so is a runner that gives only an exit status. So the baseline, the
ladder and the confirmation treat every kind of project alike.
"""

import dataclasses
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field

from msgspec.structs import replace

from repairer.guard.commands import Commands
from repairer.locate.failures import COMPILER
from repairer.text import one_line
from repairer.verification.baseline import Baseline, command_limit
from repairer.verification.command_reports import CommandReports
from repairer.verification.environment_errors import check_programs
from repairer.verification.ids import check_id, is_check
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import (
    STARTUP,
    BuildMode,
    Collection,
    CommandRequest,
    CommandResult,
    ExitInfo,
    Mode,
    Response,
    SnippetRequest,
    TestRequest,
)
from repairer_sandboxes.native import is_native, is_tracked_by_builds, objects_of
from repairer_sandboxes.pool import Pool

_REMEMBERED = 64  # Runs of commands. The rungs of one patch follow each other closely.
_AS_IN_A_REPOSITORY = "mkdir -p .git"  # Else ruff and others would not heed .gitignore.
_SCREEN_SECONDS, _SLOWDOWN = 2, 5


@dataclass
class Suite:
    pool: Pool
    commands: Commands = field(default_factory=Commands)
    junit_xml: str | None = None
    test_timeout: float = 30
    on_trouble: Callable[[str], None] = lambda warning: None
    _baseline: Baseline | None = None
    _confirming: bool = False
    _runs: dict[object, Response] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._reports = CommandReports(self.pool.project.files if self.commands.any else {})
        self.command_by_check = {check_id(command): command for command in self.commands.checks}

    @property
    def only_exit_status(self) -> bool:
        return bool(self.commands.test and not self.junit_xml)

    @property
    def grouped_tests(self) -> frozenset[str]:
        return self._baseline.grouped if self._baseline else frozenset()

    def compare_with(self, baseline: Baseline) -> None:
        self._baseline, loaded_modules = baseline, baseline.loaded_modules
        self.pool.update(
            import_roots=baseline.import_roots,
            hash_seed=baseline.hash_seed,
            preload=loaded_modules.standard_modules,
            costly_fixtures=tuple(loaded_modules.costly_fixtures),
            prepared_tests=baseline.targets if loaded_modules.costly_fixtures else (),
        )

    @contextmanager
    def untouched(self) -> Iterator["Suite"]:
        """In a new sandbox, and with nothing remembered."""
        with self.pool.new_sandbox() as pool:
            suite = copy(self)
            suite.pool, suite._confirming, suite._runs = pool, True, {}
            yield suite

    def run(
        self,
        job: TestRequest,
        contents: Contents,
        cancel: Cancel,
        on_progress: Callable[[Response], None] | None = None,
    ) -> Response:
        if not self.commands.any:
            return self.pool.run(job, contents, cancel, on_progress)
        contents = self._without_stale_objects(contents)
        wanted = [c.id for c in job.select] if job.select is not None else self.command_by_check
        skipped = {choice.id for choice in job.skip}
        checks = [name for name in wanted if is_check(name) and name not in skipped]
        tests = job.select and tuple(choice for choice in job.select if not is_check(choice.id))
        if tests == () or (job.probe and self.commands.test):
            run = Response(exit_info=ExitInfo(finished=True))
        elif self.commands.test:
            run = self._by_command(self.commands.test, job, contents, cancel)
        else:
            build = self._build_mode(contents)
            job = dataclasses.replace(job, select=tests, build=build)
            if (
                build in (BuildMode.INCREMENTAL, BuildMode.CLEAN)
                and job.mode == Mode.COLLECTED_FORK
            ):
                job = dataclasses.replace(job, mode=Mode.UNCOLLECTED_FORK)
            run = self.pool.run(job, contents, cancel, on_progress)
            self._blame_build(run, contents)
        started = (
            tests == ()
            or run.reports
            or run.collection
            or run.exit_info.mode == Mode.COLLECTED_FORK
        )
        for name in checks if started and not job.probe else ():
            if not run.not_compiling:
                self._add_check(name, run, job, contents, cancel)
        return run

    def run_snippet(self, request: SnippetRequest, contents: Contents, cancel: Cancel) -> Response:
        """Run Python code on the patched project, after its build."""
        if self.commands.any:
            contents = self._without_stale_objects(contents)
            request = dataclasses.replace(request, build=self._build_mode(contents))
        return self.pool.run(request, contents, cancel)

    def _without_stale_objects(self, contents: Contents) -> Contents:
        # With its source gone, a build would take an old object for up to date.
        deleted = [path for path, data in contents.items() if data is None]
        return {**dict.fromkeys(objects_of(deleted, self.pool.project.files)), **contents}

    def formatted(self, contents: Contents, cancel: Cancel) -> Contents:
        """Whatever the formatter's status: many fail on a file of a kind that they do not know."""
        paths = _written(contents)
        if not (command := self._format_command(paths)):
            return contents
        ran = self._rewrite(command, paths, contents, cancel)
        report = self._reports.whole(command, ran, contents)
        check_programs([report])
        if ran.status and report.failure:
            self.on_trouble(
                f"{one_line(report.failure.message, 300)}; the patch may be unformatted."
            )
        return {**contents, **{path: ran.files[path] for path in paths if ran.files.get(path)}}

    def autofixed(self, contents: Contents, paths: Sequence[str], cancel: Cancel) -> Contents:
        """With what the checks' own tools, and the formatter, make of these files."""
        script = "\n".join([*self.commands.fixers, self._format_command(paths)]).strip()
        files = self._rewrite(script, paths, contents, cancel).files if script else {}
        return {**contents, **{path: files[path] for path in paths if files.get(path)}}

    def _rewrite(
        self, command: str, paths: Sequence[str], contents: Contents, cancel: Cancel
    ) -> CommandResult:
        seconds = command_limit(self.test_timeout)
        job = CommandRequest(command, seconds, fetch=tuple(paths))
        return _last(self.pool.run(job, contents, cancel), command)

    def _format_command(self, paths: Sequence[str]) -> str:
        command = self.commands.format
        if not command or not paths:
            return ""
        names = shlex.join(f"./{path}" for path in paths)
        return command.replace("{files}", names) if "{files}" in command else f"{command} {names}"

    def _build_mode(self, contents: Contents) -> BuildMode | None:
        if not self.commands.build:
            return None
        if self._confirming or (contents and not self._compiled):
            return BuildMode.CLEAN
        if not any(map(is_native, contents)) and not (contents and self.commands.test):
            return BuildMode.UNPATCHED
        return BuildMode.INCREMENTAL if self._can_reuse(contents) else BuildMode.CLEAN

    def _can_reuse(self, contents: Contents) -> bool:
        files = self.pool.project.files
        return all(
            d is not None and p in files and is_tracked_by_builds(p) for p, d in contents.items()
        )

    @property
    def _compiled(self) -> bool:
        """Whether the snapshot is known to build, so that a failure to build is the patch's."""
        reports = self._baseline.reports if self._baseline else None
        return reports is not None and not any(
            report.failure and (report.failure.kind == COMPILER or report.id == STARTUP)
            for report in reports.values()
        )

    def _command_job(self, command: str, job: TestRequest, contents: Contents) -> CommandRequest:
        seconds = command_limit(self.test_timeout)
        reuse = job.mode != Mode.NEW_PROCESS and (self._confirming or self._can_reuse(contents))
        return CommandRequest(
            seconds=seconds,
            compile=job.compile,
            hash_seed=job.hash_seed,
            command=command,
            keep_outputs=self._confirming or self._can_reuse(contents),
            reuse_outputs=reuse and (not self._confirming or bool(contents)),
            build=self._build_mode(contents),
        )

    def _remembered(
        self, job: CommandRequest, contents: Contents, cancel: Cancel, again: bool
    ) -> Response:
        key = (job.command, job.before, job.seconds, *sorted(contents.items()))
        run = None if again else self._runs.get(key)
        if run is None:
            run = self._runs[key] = self.pool.run(job, contents, cancel)
            for old in list(self._runs)[:-_REMEMBERED]:
                self._runs.pop(old, None)
        return run

    def _by_command(
        self, command: str, job: TestRequest, contents: Contents, cancel: Cancel
    ) -> Response:
        own = dataclasses.replace(
            self._command_job(command, job, contents),
            seconds=self._limit(job, contents),
            results=self.junit_xml or "",
        )
        again = self._confirming or not contents
        done = self._remembered(own, contents, cancel, again)
        ran = _last(done, command)
        ending = replace(done.exit_info, finished=True, status=ran.status, output=ran.output)
        run = Response(
            not_compiling=done.not_compiling, command_results=done.command_results, exit_info=ending
        )
        if run.not_compiling:
            return run
        if self.junit_xml:
            run.reports = self._reports.cases(ran, contents)
            if self._baseline:
                run.reports += self._reports.now_loading(self._baseline.reports, run.reports)
        if not self.junit_xml or (ran.status != 0 and not any(r.failed for r in run.reports)):
            name = STARTUP if self.junit_xml else f"command: {command}"
            whole = self._reports.whole(name, ran, contents, collector=name == STARTUP)
            if contents and self._compiled and whole.failure and whole.failure.kind == COMPILER:
                run.not_compiling = whole.failure
            run.reports.append(whole)
        run.collection = Collection(tuple(r.id for r in run.reports if not r.collector))
        return run

    def _limit(self, job: TestRequest, contents: Contents) -> float:
        """A hang is waited out only where the verdict is final, and was not a hang before."""
        full, baseline = command_limit(self.test_timeout), self._baseline
        if baseline is None:
            return full
        hung = any(report.outcome == "timeout" for report in baseline.reports.values())
        usual = 0 if hung else _SLOWDOWN * baseline.seconds
        if job.limit_cpu_time:
            return min(full, usual + (_SCREEN_SECONDS if usual else self.test_timeout))
        return full if contents or not hung else self.test_timeout

    def _blame_build(self, run: Response, contents: Contents) -> None:
        if run.command_results and run.command_results[-1].status != 0:
            report = self._reports.whole(STARTUP, run.command_results[-1], contents, collector=True)
            if contents and self._compiled:
                run.not_compiling = report.failure
            run.reports, run.exit_info = [report], replace(run.exit_info, finished=True)

    def _add_check(
        self, name: str, run: Response, job: TestRequest, contents: Contents, cancel: Cancel
    ) -> None:
        command = self.command_by_check[name]
        own = self._command_job(command, job, contents)
        # The patch that is confirmed has been formatted already.
        formatting = "" if self._confirming else self._format_command(_written(contents))
        own = dataclasses.replace(own, before=f"{_AS_IN_A_REPOSITORY}\n{formatting}")
        done = self._remembered(own, contents, cancel, again=False)
        run.not_compiling = done.not_compiling
        if not done.not_compiling:
            run.reports.append(self._reports.whole(name, _last(done, command), contents, True))
        if run.collection:
            run.collection = replace(run.collection, ids=(*run.collection.ids, name))


def _written(contents: Contents) -> list[str]:
    return [path for path, data in contents.items() if data]


def _last(run: Response, command: str) -> CommandResult:
    """The command's own end, or that of the build before it. Silence is never a success."""
    ran = run.command_results[-1] if run.command_results else None
    if ran and (ran.status != 0 or (not ran.is_build and run.exit_info.status == 0)):
        return ran
    return CommandResult(
        command, run.exit_info.status or -9, run.exit_info.output, run.exit_info.seconds
    )

"""What a command did, as the reports that the rest of the verifier reads."""

from collections import Counter
from collections.abc import Mapping, Sequence

from repairer.locate.failures import CHECK, COMMAND, COMPILER
from repairer.patch.patch import Files
from repairer.text import one_line, shorten
from repairer.verification.diagnostics import Diagnostic, DiagnosticReader, plain
from repairer_sandboxes.client import Contents
from repairer_sandboxes.guest.failures import describe_exit
from repairer_sandboxes.messages import CommandResult, Failure, Frame, Outcome, TestReport

_MOST_FRAMES = 2000  # Their number is a failing check's score.
_MOST_QUOTED = 25
_OUTPUT_CHARS = 2500
# The cases that gotestsum and go-junit-report write for a package whose tests could not start.
_GO_PACKAGE_FAILURES = ("TestMain", "[build failed]", "[setup failed]")
# The messages of such a case from pytest, and from go-junit-report for a panic at start-up.
_LOAD_FAILURES = ("collection failure", "Runtime error")


class CommandReports:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._reader = DiagnosticReader(files)

    def whole(
        self,
        name: str,
        ran: CommandResult,
        contents: Contents,
        check: bool = False,
        collector: bool = False,
    ) -> TestReport:
        """The command as one test, which its exit status decides."""
        if ran.status == 0:
            return TestReport(name, "passed", ran.seconds)
        found = self._reader.read(ran.output, contents)
        errors = [each for each in found if each.is_compile_error]
        kind = CHECK if check else COMPILER if errors else COMMAND
        found = errors if kind == COMPILER else found
        lines = plain(ran.output).split("\n")
        said = [each.message for each in found] or [line for line in lines if line.strip()][-3:]
        more = [f"and {len(said) - _MOST_QUOTED:,} more"] * (len(said) > _MOST_QUOTED)
        if kind == COMMAND or not found:
            output = shorten("\n".join(lines[-200:]), _OUTPUT_CHARS)
        else:
            output = "\n".join(lines[found[0].index :])[:_OUTPUT_CHARS]
        headline = f"`{one_line(ran.command, 120)}` {_ending(ran)}"
        message = "\n".join([headline, *said[:_MOST_QUOTED], *more])
        failure = Failure(kind, message, self._frames(found, ran.output, contents), output=output)
        outcome: Outcome = "timeout" if ran.status is None else "failed"
        return TestReport(name, outcome, ran.seconds, failure, collector=collector)

    def cases(self, ran: CommandResult, contents: Contents) -> list[TestReport]:
        """Those in the JUnit files that it wrote. Running any one again takes the whole command."""
        from repairer.verification.junit import read_cases  # Most runs never need junitparser.

        reports, seen = [], Counter[str]()
        for case in (case for data in ran.results for case in read_cases(data)):
            seen[case.name] += 1
            name = case.name if seen[case.name] == 1 else f"{case.name}[{seen[case.name]}]"
            if case.failure is None:
                outcome: Outcome = "skipped" if case.skipped else "passed"
                reports.append(TestReport(name, outcome, ran.seconds))
                continue
            text, printed = plain(case.failure), plain(case.output)
            frames = self._frames(self._reader.read(f"{text}\n{printed}", contents), text, contents)
            failure = Failure(COMMAND, shorten(text, 2000), frames, output=printed[-_OUTPUT_CHARS:])
            reports.append(TestReport(name, "failed", ran.seconds, failure))
        return reports

    def now_loading(
        self, before: Mapping[str, TestReport], cases: Sequence[TestReport]
    ) -> list[TestReport]:
        """A file that fails to load is one case, which gives way to its tests once it is mended."""
        present = {case.id for case in cases}
        gone = [name for name, old in before.items() if name not in present and self._is_file(old)]
        new = [case for case in cases if case.id not in before]
        passed = sum(case.outcome == "passed" for case in new)
        mended = passed >= len(gone) and not any(case.failed for case in new)
        return [TestReport(name, "passed") for name in gone if mended]

    def _is_file(self, case: TestReport) -> bool:
        """Whether the case stands for a whole file or package that failed to load."""
        if not case.failure:
            return False
        name = case.id.partition("::")[2]
        return (
            name in _GO_PACKAGE_FAILURES
            or case.failure.message.startswith(_LOAD_FAILURES)
            or bool(self._reader.resolve(name))  # Node names the file.
        )

    def _frames(self, found: list[Diagnostic], text: str, contents: Contents) -> tuple[Frame, ...]:
        """The likeliest cause comes last, as in a traceback."""
        found, frames = found[:_MOST_FRAMES], []
        for index, each in enumerate(found):
            source = b""
            if index < _MOST_QUOTED:
                data = contents.get(each.path) or self._files.get(each.path, b"")
                source = b"".join(data.split(b"\n")[each.line - 1 : each.line])
            frames.append(Frame(each.path, each.line, "", source.decode(errors="replace").strip()))
        return tuple(frames if "most recent call last" in text else reversed(frames))


def _ending(ran: CommandResult) -> str:
    if ran.status is None:
        return f"was still running after {ran.seconds:.0f} s"
    return describe_exit(ran.status) if ran.status < 0 else f"ended with status {ran.status}"

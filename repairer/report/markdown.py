"""A run's report as Markdown, for a pull request, a comment or a job summary."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from repairer.report.escape import code_block, code_span, prose
from repairer.report.model import RunReport
from repairer.text import count, printable, shorten

MAX_CHARS = 60_000  # GitHub refuses a body of more than 65,536.

_MAX_LISTED = 8
_OUTPUT_CHARS = 2_500
_COMMAND_CHARS = 1_500


def markdown(report: RunReport, censor: Callable[[str], str] = str) -> str:
    """Return the report as Markdown of at most `MAX_CHARS`.

    Every part but the diff has a bounded size, and the diff gets the rest. `censor` is not applied
    to the diff, since a reviewer must see the real patch.
    """
    above = censor("\n\n".join(_above_diff(report)))
    below = censor("\n\n".join(_below_diff(report)))
    max_bytes = MAX_CHARS - len(above) - len(below)
    return "\n\n".join([above, *_diff(report.diff, max_bytes), below]).rstrip() + "\n"


def _above_diff(report: RunReport) -> Iterator[str]:
    result = report.result
    yield f"## {report.headline}"
    if report.diff is None:
        yield f"**Why it stopped:** {code_span(result.stop_reason)}. {prose(result.message)}"
    elif result.confidence == "low":
        yield "**Low confidence.** The tests pass, but the patch may not be right:"
    if result.warnings:
        if result.confidence != "low":
            yield "**Warnings**"
        yield _capped_list([prose(warning) for warning in result.warnings])
    if report.failed:
        yield "**What failed**"
        yield _capped_list([code_span(test) for test in report.failed])
    if report.failure:
        yield _collapsed("Test output", report.failure)
    if report.diagnosis:
        yield "**Diagnosis**"
        yield _capped_list([prose(step) for step in report.diagnosis])


def _below_diff(report: RunReport) -> Iterator[str]:
    if report.diff is None:
        yield from _search(report)
    if report.facts:
        yield _bullets(_facts(report))
    if report.check_command:
        yield "**Check it again**"
        if len(printable(report.check_command)) <= _COMMAND_CHARS:
            yield code_block(report.check_command, "sh")
        else:  # Half a command is worse than none.
            yield "Run `repairer verify` on the patch, with the run's own test arguments."


def _facts(report: RunReport) -> Iterator[str]:
    for name, value in report.facts.items():
        yield f"**{name}:** {code_span(value) if name == 'Ran' else prose(value, 300)}"
    if report.commit:
        yield f"**Commit:** {code_span(report.commit)}"
    if report.result.confidence:
        yield f"**Confidence:** {report.result.confidence}"


def _search(report: RunReport) -> Iterator[str]:
    """Yield what an unsuccessful search tried, and where the bug may be."""
    if report.attempts:
        tried = ", ".join(f"{number:,} from {name}" for name, number in report.tried.items())
        yield f"**What was tried:** {prose(tried or 'nothing reached the tests')}. The closest:"
        yield _capped_list(
            [prose(f"{a.summary} ({a.proposer}): {a.outcome}") for a in report.attempts]
        )
    critique = report.result.critique
    if critique and critique != report.failure:
        yield _collapsed("What was still wrong", critique)
    if report.likeliest_lines:
        yield "**Likeliest lines**"
        yield _bullets(
            f"{code_span(f'{line.path}:{line.line}')} {code_span(line.code)}"
            for line in report.likeliest_lines
        )


def _diff(diff: str | None, max_bytes: int) -> Iterator[str]:
    """Yield as much of the diff as fits, and a note if it was cut."""
    if diff is None:
        return
    lines = printable(diff).rstrip("\n").split("\n")
    kept = len(lines)
    while kept and len(code_block("\n".join(lines[:kept]), "diff").encode()) > max_bytes - 200:
        kept = kept * 9 // 10
    yield code_block("\n".join(lines[:kept]), "diff")
    if left_out := len(lines) - kept:
        yield f"The diff has {count(left_out, 'more line')}; all of it is in the run's `fix.patch`."


def _collapsed(title: str, text: str) -> str:
    block = code_block(shorten(printable(text), _OUTPUT_CHARS))
    return f"<details><summary>{title}</summary>\n\n{block}\n\n</details>"


def _capped_list(items: Sequence[str]) -> str:
    shown = list(items[:_MAX_LISTED])
    if len(items) > _MAX_LISTED:
        shown.append(f"and {len(items) - _MAX_LISTED:,} more")
    return _bullets(shown)


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)

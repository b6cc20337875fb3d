"""The account as a pull request's description, a comment or a job summary."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from repairer.report.escape import code_block, code_span, prose
from repairer.report.model import RunReport
from repairer.text import count, printable, shorten

MAX_CHARS = 60_000  # GitHub refuses a body of more than 65,536.

_MOST_LISTED = 8
_OUTPUT_CHARS = 2_500
_COMMAND_CHARS = 1_500


def markdown(account: RunReport, censor: Callable[[str], str] = str) -> str:
    """Everything but the diff has a bounded size, and the diff gets the room that is left.

    `censor` never sees the diff, as a reviewer must be shown the patch itself.
    """
    above, below = (censor("\n\n".join(part(account))) for part in (_above, _below))
    room = MAX_CHARS - len(above) - len(below)
    return "\n\n".join([above, *_diff(account.diff, room), below]).rstrip() + "\n"


def _above(account: RunReport) -> Iterator[str]:
    result = account.result
    yield f"## {account.headline}"
    if account.diff is None:
        yield f"**Why it stopped:** {code_span(result.stop_reason)}. {prose(result.message)}"
    elif result.confidence == "low":
        yield "**Low confidence.** The tests pass, but the patch may not be right:"
    if result.warnings:
        if result.confidence != "low":
            yield "**Warnings**"
        yield _list([prose(warning) for warning in result.warnings])
    if account.failed:
        yield "**What failed**"
        yield _list([code_span(test) for test in account.failed])
    if account.failure:
        yield _folded("What the tests said", account.failure)
    if account.diagnosis:
        yield "**Diagnosis**"
        yield _list([prose(step) for step in account.diagnosis])


def _below(account: RunReport) -> Iterator[str]:
    if account.diff is None:
        yield from _search(account)
    if account.facts:
        yield _bullets(_facts(account))
    if account.check_command:
        yield "**Check it again**"
        if len(printable(account.check_command)) <= _COMMAND_CHARS:
            yield code_block(account.check_command, "sh")
        else:  # Half a command is worse than none.
            yield "Run `repairer verify` on the patch, with the run's own test arguments."


def _facts(account: RunReport) -> Iterator[str]:
    for name, value in account.facts.items():
        yield f"**{name}:** {code_span(value) if name == 'Ran' else prose(value, 300)}"
    if account.commit:
        yield f"**Commit:** {code_span(account.commit)}"
    if account.result.confidence:
        yield f"**Confidence:** {account.result.confidence}"


def _search(account: RunReport) -> Iterator[str]:
    if account.attempts:
        tried = ", ".join(f"{number:,} from {name}" for name, number in account.tried.items())
        yield f"**What was tried:** {prose(tried or 'nothing reached the tests')}. The closest:"
        yield _list([prose(f"{a.summary} ({a.proposer}): {a.outcome}") for a in account.attempts])
    critique = account.result.critique
    if critique and critique != account.failure:
        yield _folded("What was still wrong", critique)
    if account.likeliest_lines:
        yield "**Likeliest lines**"
        yield _bullets(
            f"{code_span(f'{line.path}:{line.line}')} {code_span(line.code)}"
            for line in account.likeliest_lines
        )


def _diff(diff: str | None, room: int) -> Iterator[str]:
    if diff is None:
        return
    lines = printable(diff).rstrip("\n").split("\n")
    kept = len(lines)
    while kept and len(code_block("\n".join(lines[:kept]), "diff").encode()) > room - 200:
        kept = kept * 9 // 10
    yield code_block("\n".join(lines[:kept]), "diff")
    if left_out := len(lines) - kept:
        yield f"The diff has {count(left_out, 'more line')}; all of it is in the run's `fix.patch`."


def _folded(title: str, text: str) -> str:
    block = code_block(shorten(printable(text), _OUTPUT_CHARS))
    return f"<details><summary>{title}</summary>\n\n{block}\n\n</details>"


def _list(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return _bullets([*items[:_MOST_LISTED], *[f"and {more:,} more"] * (more > 0)])


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)

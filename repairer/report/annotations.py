"""GitHub's workflow commands that show a result on the lines of a pull request."""

from collections.abc import Iterator

from repairer.record.events import Result
from repairer.record.evidence import Effect, with_effect
from repairer.report.escape import for_log
from repairer.report.findings import Finding, changed_expectations, damage, other_failures
from repairer.text import one_line

_MAX_OF_A_LEVEL = 10  # GitHub drops the rest without a word.
_MAX_CHARS = 600
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def annotations(result: Result, prefix: str) -> Iterator[str]:
    """Yield the commands, each one line. `prefix` is the project's directory in the repository."""
    errors = [*damage(result), *other_failures(result)]
    if result.stop_reason.exit_status and not errors:
        errors = [Finding(result.message)]
    doubts = [
        Finding(item.text, item.path, item.line or 0)
        for item in with_effect(result.evidence, Effect.AGAINST)
        if item.path
    ]
    levels = {"error": errors, "warning": doubts, "notice": changed_expectations(result)}
    for level, findings in levels.items():
        if len(findings) > _MAX_OF_A_LEVEL:
            shown = findings[: _MAX_OF_A_LEVEL - 1]
            rest = len(findings) - len(shown)
            findings = [*shown, Finding(f"{rest:,} more are in the run's report.")]
        yield from (_command(level, finding, prefix) for finding in findings)


def _command(level: str, finding: Finding, prefix: str) -> str:
    properties = "title=repairer"
    if finding.path:
        properties += f",file={for_log(prefix + finding.path).translate(_PROPERTY_ESCAPES)}"
        properties += f",line={finding.line or 1}"
    message = for_log(one_line(finding.text, _MAX_CHARS)).translate(_MESSAGE_ESCAPES)
    return f"::{level} {properties}::{message}"

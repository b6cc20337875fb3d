"""The report that goes with what is published."""

import shlex
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from repairer.publish.finished import Finished
from repairer.report.account import build_report, verify_command
from repairer.report.markdown import markdown
from repairer.workspace.snapshot import Snapshot


def describe(
    run: Finished,
    snapshot: Snapshot,
    warnings: Sequence[str],
    diff: str | None,
    pushed: str | None,
    censor: Callable[[str], str],
) -> str:
    """`snapshot` and `diff` have been checked, whereas the record's copies prove nothing."""
    result = replace(run.result, warnings=(*warnings, *run.result.warnings))
    account = replace(build_report(run.state, result), diff=diff, commit=snapshot.commit)
    if diff is not None:
        command = _check_command(run, account.commit or "", pushed, snapshot.prefix)
        account = replace(account, check_command=command)
    return markdown(account, censor)


def _check_command(run: Finished, base: str, pushed: str | None, prefix: str) -> str:
    base = shlex.quote(base)
    fetch = f"git fetch origin {pushed or base} && git switch --detach {base} &&\n"
    directory = f"./{prefix}" if prefix else ""
    if pushed:
        return f"{fetch}git diff HEAD {pushed} | {verify_command(run.state, '-', directory)}"
    verify = verify_command(run.state, "fix.patch", directory)
    return f"# With the diff above saved as fix.patch:\n{fetch}{verify}"

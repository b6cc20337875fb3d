"""The GitHub Action's script. Its inputs are INPUT_* variables, so no shell ever reads them."""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from repairer.cli.output import say
from repairer.llm import KEY_VARIABLE
from repairer.publish.finished import PORTABLE_FILES, load_finished
from repairer.record.events import Result
from repairer.report.annotations import annotations
from repairer.report.escape import code_span, prose
from repairer.report.formats import markdown, page
from repairer.report.model import build_report
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import on_ending_signal
from repairer.workspace.git import head_commit, repo_prefix
from repairer.workspace.snapshot import ON_COMMIT_NAME

_SWITCHES = ("push", "pr", "comment", "push-to-head", "update-tests")
_VALUES = ("python", "model", "max-cost", "max-seconds", "since")
_VARIABLE_BY_INPUT = {"token": "GH_TOKEN", "anthropic-api-key": KEY_VARIABLE}


def main() -> int:
    """Run the command, write the job's summary and outputs, and return the step's status."""
    work = Path(tempfile.mkdtemp(prefix="repairer-", dir=os.environ.get("RUNNER_TEMP")))
    try:
        result = _run_repairer(_arguments(work / "runs"))
    except Stop as stop:
        result = Result(stop_reason=stop.reason, message=stop.message)
        say(stop.message, err=True)
    summary, artifact = _write_artifact(result, work / "artifact")
    _append_to_file("GITHUB_STEP_SUMMARY", summary)
    if _input("command") == "verify" and not _input("patch"):  # A patch's lines are in no commit.
        for command in annotations(result, repo_prefix(Path(_project()))):
            sys.stdout.buffer.write(f"{command}\n".encode(errors="backslashreplace"))
    outputs = {
        "stop-reason": result.stop_reason,
        "patch": result.patch_file,
        "url": result.url,
        "branch": result.branch,
        "confidence": result.confidence,
        "folder": artifact,
    }
    _append_to_file("GITHUB_OUTPUT", _as_outputs(outputs))
    status = result.stop_reason.exit_status
    # If `fix` finds no patch, the build has failed already. A rejected patch must fail the job.
    return 0 if status == 1 and _input("command") != "verify" else status


def _arguments(runs_dir: Path) -> list[str]:
    """Return repairer's command-line arguments for the Action's inputs."""
    command, path = _input("command") or "fix", _project()
    words = [command, "--json", f"--runs-dir={runs_dir}", *_words("args")]
    words += [f"--{name}" for name in _SWITCHES if _switch(name)]
    if command == "publish":
        return [*words, f"--to={path}", _required("run")]
    if command not in ("fix", "verify"):
        raise bad_input(f"The command input is {command!r}; use fix, verify or publish.")
    words += [f"--{name}={value}" for name in _VALUES if (value := _input(name))]
    # What earlier steps left in the checkout must not count, and a later job cannot test again.
    if head_commit(Path(path)):
        words.append("--committed")
    if command == "verify" and _input("patch"):
        words.append(_required("patch"))
    return [*words, path, "--", *_words("test-args")]


def _run_repairer(arguments: list[str]) -> Result:
    env = {name: value for name, value in os.environ.items() if not name.startswith("INPUT_")}
    env |= {variable: _input(name) for name, variable in _VARIABLE_BY_INPUT.items() if _input(name)}
    # -I keeps the checkout, which is the working directory, off the import path.
    command = [sys.executable, "-I", "-m", "repairer", *arguments]
    with subprocess.Popen(
        command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as child:
        on_ending_signal(child.terminate)  # A cancelled job still gets its record.
        output, _ = child.communicate()
    try:
        return msgspec.convert(json.loads(output), Result)
    except (ValueError, msgspec.ValidationError) as error:
        message = f"repairer gave no result (status {child.returncode}); see the log, and `args`."
        raise bad_input(message) from error


def _write_artifact(result: Result, directory: Path) -> tuple[str, Path | None]:
    """Copy what `repairer publish` needs in another job to the directory.

    Returns the job's summary, and the directory if anything was copied.
    """
    outcome = f"**Outcome:** {code_span(result.stop_reason)}. {prose(result.message)}\n"
    if result.url and result.url.startswith("https://"):
        outcome += f"\n<{result.url}>\n"
    # A downloaded run is untrusted, so one that `publish` refused must not be shown as verified.
    refused = _input("command") == "publish" and result.stop_reason is StopReason.PUBLISH_FAILED
    if result.record is None or refused:
        return outcome, None
    record = Path(result.record)
    for part in (".", ON_COMMIT_NAME):
        for name in PORTABLE_FILES:
            if (source := record.parent / part / name).is_file() and not source.is_symlink():
                (directory / part).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, directory / part / name)
    with suppress(Stop):  # On a full disk, the record may have no end.
        state = load_finished(record).state
        report = build_report(state, result)
        (directory / "report.html").write_text(page(report, state), encoding="ascii")
        summary = markdown(report)
        if report.diff or result.url:
            summary += f"\n{outcome}"
        return summary, directory
    return outcome, directory


def _as_outputs(values: Mapping[str, object]) -> str:
    """Return the values in the format of the GITHUB_OUTPUT file."""
    end = secrets.token_hex(16)  # No value can guess it, and so add an output of its own.
    return "".join(f"{name}<<{end}\n{value or ''}\n{end}\n" for name, value in values.items())


def _append_to_file(variable: str, text: str) -> None:
    """Append to the file that the variable names, if it is set."""
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)


def _input(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def _project() -> str:
    return os.path.abspath(_input("path") or ".")


def _required(name: str) -> str:
    if not _input(name):
        raise bad_input(f"The {_input('command')} command needs the {name} input; give its path.")
    return os.path.abspath(_input(name))


def _switch(name: str) -> bool:
    value = _input(name).lower()
    if value not in ("true", "false", ""):
        raise bad_input(f"The {name} input is {value!r}; use true or false.")
    return value == "true"


def _words(name: str) -> list[str]:
    try:
        return shlex.split(_input(name))
    except ValueError as error:
        raise bad_input(f"The {name} input has an open quote; quote it as in a shell.") from error


if __name__ == "__main__":
    sys.exit(main())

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
from repairer.report.escape import code_span, prose
from repairer.report.markdown import markdown
from repairer.report.model import build_report
from repairer.report.page import page
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import on_ending_signal
from repairer.workspace.git import head_commit
from repairer.workspace.snapshot import ON_COMMIT_NAME

_SWITCHES = ("push", "pr", "comment", "push-to-head")
_VALUES = ("python", "model", "max-cost", "max-seconds", "since")
_VARIABLE_BY_INPUT = {"token": "GH_TOKEN", "anthropic-api-key": KEY_VARIABLE}


def main() -> int:
    work = Path(tempfile.mkdtemp(prefix="repairer-", dir=os.environ.get("RUNNER_TEMP")))
    try:
        result = _run(_arguments(work / "runs"))
    except Stop as stop:
        result = Result(stop_reason=stop.reason, message=stop.message)
        say(stop.message, err=True)
    summary, kept = _keep(result, work / "artifact")
    _append("GITHUB_STEP_SUMMARY", summary)
    outputs = {
        "stop-reason": result.stop_reason,
        "patch": result.patch_file,
        "url": result.url,
        "branch": result.branch,
        "confidence": result.confidence,
        "folder": kept,
    }
    _append("GITHUB_OUTPUT", _as_outputs(outputs))
    status = result.stop_reason.exit_status
    # Finding no patch is an answer, and the build is red already. A gate has to fail.
    return 0 if status == 1 and _input("command") != "verify" else status


def _arguments(runs_dir: Path) -> list[str]:
    command, path = _input("command") or "fix", os.path.abspath(_input("path") or ".")
    words = [command, "--json", f"--runs-dir={runs_dir}", *_words("args")]
    words += [f"--{name}" for name in _SWITCHES if _switch(name)]
    if command == "publish":
        return [*words, f"--to={path}", _required("run")]
    if command not in ("fix", "verify"):
        raise bad_input(f"The command input is {command!r}; use fix, verify or publish.")
    words += [f"--{name}={value}" for name in _VALUES if (value := _input(name))]
    # What earlier steps left in the checkout must not count, and a later job cannot test again.
    words += ["--committed"] * bool(head_commit(Path(path)))
    if command == "verify":
        words.append(_required("patch"))
    return [*words, path, "--", *_words("test-args")]


def _run(arguments: list[str]) -> Result:
    env = {name: value for name, value in os.environ.items() if not name.startswith("INPUT_")}
    env |= {variable: _input(name) for name, variable in _VARIABLE_BY_INPUT.items() if _input(name)}
    # -I keeps the checkout, which is the working folder, off the import path.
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


def _keep(result: Result, directory: Path) -> tuple[str, Path | None]:
    """The job's summary, and a folder that `repairer publish` can take in another job."""
    outcome = f"**Outcome:** {code_span(result.stop_reason)}. {prose(result.message)}\n"
    if result.url and result.url.startswith("https://"):
        outcome += f"\n<{result.url}>\n"
    # A downloaded run is a claim, and one that `publish` refused must not be shown as verified.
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
        account = build_report(state, result)
        (directory / "report.html").write_text(page(account, state), encoding="ascii")
        return markdown(account) + f"\n{outcome}" * bool(account.diff or result.url), directory
    return outcome, directory


def _as_outputs(values: Mapping[str, object]) -> str:
    end = secrets.token_hex(16)  # No value can guess it, and so add an output of its own.
    return "".join(f"{name}<<{end}\n{value or ''}\n{end}\n" for name, value in values.items())


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)


def _input(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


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

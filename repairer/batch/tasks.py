"""Reads a file of tasks, which has one JSON object per line."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from repairer.batch.transfer import BatchTask, is_url
from repairer.files import absolute, read_limited
from repairer.publish.options import Publishing
from repairer.settings.load import load_settings, split_words, with_files_read
from repairer.settings.model import describe_settings
from repairer.stops import Stop, bad_input
from repairer.text import one_line
from repairer_sandboxes.decoding import decode_text

_SWITCHES = ("apply", "committed", "push", "pr", "comment", "push_to_head")
OUTPUT_OPTIONS = (*_SWITCHES, "remote", "base")  # The options of `fix` that are not settings.

MAX_FILE_BYTES = 32 << 20  # Some 100,000 tasks, all of which are held in memory.

_NO_DIR = Path(os.devnull)  # A repository's own settings are for the worker to read.
_EXAMPLE = '{"id": "a", "repo": "path/or/url"}'


@dataclass(frozen=True)
class BadTask:
    """A line that is not a valid task. It is reported, and the other tasks still run."""

    id: str
    stop: Stop


def given_settings(flags: Mapping[str, object], environ: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings that these flags and variables set, validated and with files read."""
    values = msgspec.to_builtins(with_files_read(load_settings(flags, _NO_DIR, environ)))
    named = {_normalise_key(key) for key, value in flags.items() if value is not None}
    return {
        setting.name: values[setting.name]
        for setting in describe_settings()
        if setting.name in named or environ.get(setting.variable, "").strip()
    }


def read_tasks(file: Path, defaults: Mapping[str, Any]) -> list[BatchTask | BadTask]:
    """Return the file's tasks in order. `defaults` holds the command line's options."""
    tasks: list[BatchTask | BadTask] = []
    line_by_id: dict[str, int] = {}
    for number, line in numbered_lines(file):
        task_id = f"line {number}"
        try:
            fields = json_object(line)
            task_id = _parse_id(fields.pop("id", None))
            first = line_by_id.setdefault(task_id, number)
            if first != number:
                repeated = task_id
                task_id = f"line {number}"
                raise bad_input(f"The id {repeated!r} is on line {first} too; give each its own.")
            with chdir(file.parent):  # Paths are relative to the file of tasks.
                tasks.append(_parse_task(task_id, fields, defaults))
        except Stop as stop:
            message = f"Line {number} of {file.name}: {stop.message}"
            tasks.append(BadTask(task_id, bad_input(message)))
    if not tasks:
        raise bad_input(f"{file} holds no task; write one to a line, such as {_EXAMPLE}.")
    return tasks


def read_text(file: Path) -> str:
    """Return the text of a file of tasks or a suite, within the size limit."""
    try:
        return decode_text(read_limited(file, MAX_FILE_BYTES, "split it"))
    except UnicodeDecodeError as error:
        raise bad_input(f"{file} is not UTF-8; save it as UTF-8.") from error


def numbered_lines(file: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines of a JSON Lines file with their numbers, skipping blanks and comments."""
    text = read_text(file)
    if re.match(r"\s*(\[\s*[{\]]|\{[ \t]*[\r\n])", text):
        raise bad_input(
            f"{file} is JSON, not JSON Lines; write each task on one line, with no list around "
            "them (`jq -c '.[]'` converts a list)."
        )
    # Not `splitlines`, which also breaks at characters that a JSON string may hold.
    for number, line in enumerate(re.split(r"\r*\n|\r", text), 1):
        line = line.strip().strip("\ufeff\x1a")
        if line and not line.startswith(("#", "//", "```")):
            yield number, line


def json_object(line: str) -> dict[str, Any]:
    """Parse a line as a JSON object, and normalise its keys to `lower_snake_case`."""
    try:
        fields = json.loads(line)
        msgspec.json.encode(fields)  # Half a surrogate pair could not be sent to a worker.
    except (ValueError, RecursionError) as error:
        cause = str(error).replace("line 1 ", "").partition(" (char")[0]
        raise bad_input(f"It is not JSON ({cause}); write it like {_EXAMPLE}.") from error
    if not isinstance(fields, dict):
        raise bad_input(f"It is not a JSON object; write it like {_EXAMPLE}.")
    return {_normalise_key(key): value for key, value in fields.items()}


def _parse_task(task_id: str, fields: dict[str, Any], defaults: Mapping[str, Any]) -> BatchTask:
    repo, ref = _pop_text(fields, "repo"), _pop_text(fields, "ref")
    if not repo:
        raise bad_input('It has no "repo"; give a path or a git URL.')
    nested = fields.pop("settings", None) or {}
    if not isinstance(nested, dict):
        raise bad_input('"settings" is not an object; write it like {"max_seconds": 60}.')
    flags = {_normalise_key(key): value for key, value in nested.items()} | fields
    if isinstance(flags.get("test_args"), str):
        flags["test_args"] = split_words(flags["test_args"], "test_args")
    if "runs_dir" in flags:
        raise bad_input("A batch has one directory for its runs; pass --runs-dir instead.")
    output_options = {
        name: _pop_output_option(flags, name, defaults.get(name)) for name in OUTPUT_OPTIONS
    }
    if output_options["apply"] and (ref or is_url(repo)):
        raise bad_input(
            "--apply needs a directory with no ref, and this task is a temporary clone; "
            'give it "apply": false, and use `repairer apply RUN --to CHECKOUT`.'
        )
    own = given_settings(flags, {})
    if "protect" in own:
        own["protect"] = (*own["protect"], *defaults.get("protect", ()))
    return BatchTask(
        task_id,
        repo if is_url(repo) else str(absolute(repo)),
        ref,
        {name: value for name, value in defaults.items() if name not in OUTPUT_OPTIONS} | own,
        committed=bool(output_options["committed"]),
        apply=bool(output_options["apply"]),
        publishing=Publishing.take_from(output_options),
    )


def _pop_output_option(fields: dict[str, Any], key: str, default: object) -> object:
    """Remove one of `OUTPUT_OPTIONS` from the fields, and return its value or the default."""
    if key not in _SWITCHES:
        text = _pop_text(fields, key)
        if key == "remote" and text and "/" in text and ":" not in text:  # A local repository.
            return str(absolute(text))
        return text or default
    value = fields.pop(key, None)
    if not isinstance(value, bool | None):
        raise bad_input(f'"{key}" is {one_line(json.dumps(value), 60)}, but must be true or false.')
    return default if value is None else value


def _parse_id(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise bad_input(f'It needs an "id", text or a whole number; write it like {_EXAMPLE}.')
    return str(value)


def _pop_text(fields: dict[str, Any], key: str) -> str | None:
    value = fields.pop(key, None)
    if value is not None and (not isinstance(value, str) or "\0" in value):
        raise bad_input(f'"{key}" is {one_line(json.dumps(value), 60)}, but must be text.')
    return (value or "").strip() or None


def _normalise_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")

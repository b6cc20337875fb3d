"""Reads the jobs of GitHub Actions workflows and of GitLab CI."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from repairer.patch.patch import Files
from repairer.project.layout import read_text
from repairer.project.model import UNKNOWN, Call, ProjectJob
from repairer.project.shell import expand_variables, join_path, read_script
from repairer_sandboxes.client import PROJECT_ROOT
from repairer_sandboxes.manifests import table

_GITLAB = ".gitlab-ci.yml"
_WORKFLOW = re.compile(r"\.github/workflows/[^/]+\.ya?ml")
_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")
_VERSION = re.compile(r"(?<![\w.])(?<!pypy-)3\.\d+")
_ON_EVERY_CHANGE = frozenset({"push", "pull_request", "merge_group", "workflow_call"})
_MAX_ITEMS = 100  # Of any list or table, since YAML's aliases can make a small file vast.


def read_workflows(files: Files) -> list[ProjectJob]:
    """Return the Linux jobs that run on every change, those without services first."""
    jobs: list[ProjectJob] = []
    for path in sorted(filter(_WORKFLOW.fullmatch, files))[:_MAX_ITEMS]:
        jobs += _github_jobs(path, _load(files, path))
    jobs += _gitlab_jobs(_load(files, _GITLAB))
    return sorted(jobs, key=lambda job: (job.has_services, not _is_main_workflow(job.source)))


def _is_main_workflow(path: str) -> bool:
    return bool(re.search(r"/(ci|tests?|main|build|python-\w+)\.ya?ml", path, re.IGNORECASE))


def _load(files: Files, path: str) -> dict[str, Any]:
    text = read_text(files, path)
    if "test" not in text:
        return {}
    import yaml

    try:
        # This loader makes only strings, lists and dictionaries, so `3.10` stays as written.
        return table(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return {}


def _github_jobs(path: str, workflow: dict[str, Any]) -> Iterator[ProjectJob]:
    triggers = workflow.get("on", "push")
    if _ON_EVERY_CHANGE.isdisjoint(table(triggers) or _strings(triggers)):
        return
    for job in map(table, _items(list(table(workflow, "jobs").values()))):
        if not re.search("windows|macos", " ".join(_strings(job.get("runs-on"))), re.IGNORECASE):
            calls = tuple(_github_calls(workflow, job))
            yield ProjectJob(path, calls, _github_versions(job), has_services="services" in job)


def _github_calls(workflow: dict[str, Any], job: dict[str, Any]) -> Iterator[Call]:
    defaults = table(workflow, "defaults", "run") | table(job, "defaults", "run")
    job_variables = _with_variables(_with_variables({}, workflow.get("env")), job.get("env"))
    for step in map(table, _items(job.get("steps"))):
        condition = "".join(_strings(step.get("if")))
        if re.search(r"(==|\(.*,)\s*'(windows|macos)", condition, re.IGNORECASE):
            continue
        variables = _with_variables(job_variables, step.get("env"))
        directory = "".join(_strings((defaults | step).get("working-directory")))
        script = _evaluate("".join(_strings(step.get("run"))), variables)
        yield from read_script(script, join_path(".", _evaluate(directory, variables)), variables)


def _github_versions(job: dict[str, Any]) -> tuple[str, ...]:
    matrix = table(job, "strategy", "matrix")
    steps = [table(step, "with") for step in _items(job.get("steps"))]
    written = [
        text
        for values in (matrix, *map(table, _items(matrix.get("include"))), *steps)
        for key, value in values.items()
        if re.fullmatch(r"py(thon)?([-_]?ver(sion)?s?)?", key)
        for text in _strings(value)
    ]
    return tuple(dict.fromkeys(_VERSION.findall(" ".join(written))))


def _with_variables(outer: Mapping[str, str], written: object) -> dict[str, str]:
    texts = {name: value for name, value in table(written).items() if isinstance(value, str)}
    return {**outer, **{name: _evaluate(text, outer) for name, text in texts.items()}}


def _evaluate(text: str, variables: Mapping[str, str]) -> str:
    """Replace `${{ … }}`. A matrix value or a secret is unknown."""
    known = {f"env.{name}": value for name, value in variables.items()}
    known["github.workspace"] = PROJECT_ROOT
    return _EXPRESSION.sub(lambda match: known.get(match[1], UNKNOWN)[:1000], text)


def _gitlab_jobs(document: dict[str, Any]) -> Iterator[ProjectJob]:
    for name, own in _items(list(document.items())):
        if name.startswith(".") or not isinstance(own, dict):
            continue
        templates = [table(document, base) for base in _strings(own.get("extends"))]
        job: dict[str, Any] = {}
        variables: dict[str, str] = {}
        for layer in (document, table(document, "default"), *templates, table(own, "<<"), own):
            job |= layer
            for key, value in table(layer, "variables").items():
                variables[key] = (
                    expand_variables(value, variables) if type(value) is str else UNKNOWN
                )
        if job.get("when") != "manual":
            script = "\n".join([*_strings(job.get("before_script")), *_strings(job.get("script"))])
            versions = re.findall(r"python:(3\.\d+)", "".join(_strings(job.get("image"))))
            calls = tuple(read_script(script, ".", variables))
            yield ProjectJob(_GITLAB, calls, tuple(versions), has_services="services" in job)


def _items(value: object) -> list[Any]:
    return value[:_MAX_ITEMS] if isinstance(value, list) else [value]


def _strings(value: object) -> list[str]:
    return [item for item in _items(value) if isinstance(item, str)]

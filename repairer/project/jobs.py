"""Reads the jobs that a project defines for tox, GitHub Actions and GitLab CI."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from repairer.patch.patch import Files
from repairer.project.layout import read_ini, read_text, read_toml
from repairer.project.model import UNKNOWN, Call, ProjectJob
from repairer.project.shell import expand_variables, join_path, read_call, read_script, split_words
from repairer_sandboxes.client import PROJECT_ROOT
from repairer_sandboxes.manifests import parse_ini, table

_MAX_ENVIRONMENTS = 200
_MAX_SUBSTITUTIONS = 200  # For one environment, since a value may refer to itself.
_CONDITION = re.compile(r"([\w!{},.\- ]+):(?:\s+|$)(.*)")
_BRACES = re.compile(r"(?<!\\)\{([^{}]*)(?<!\\)\}")
_PYTHON_FACTOR = re.compile(r"(?:py3\.?|3\.)(\d+)")
# Environments that need another interpreter, a server, or unusual versions of the dependencies.
_UNUSUAL_FACTOR = re.compile(
    r"pypy.*|py2\d*|.*(main|master|dev|nightly|lowest|oldest)|min(imum|imal)?(deps|versions)?"
    r"|postgres.*|pg|psycopg.*|mysql.*|mariadb|oracle|win(dows)?|macos"
)
_ROOT_MARK = "\1"  # PROJECT_ROOT has braces, so it is put in after the substitutions.
_VALUE_BY_SUBSTITUTION = {
    **dict.fromkeys(("toxinidir", "tox_root"), _ROOT_MARK),
    **dict.fromkeys(("envpython", "env_python", "basepython"), "python"),
    **dict.fromkeys(("envbindir", "env_bin_dir"), "bin"),
    "/": "/",
    ":": ":",
}
_ALIASES = {"setenv": "set_env", "changedir": "change_dir", "envlist": "env_list"}

_Sections = Mapping[str, Mapping[str, str]]

_GITLAB = ".gitlab-ci.yml"
_WORKFLOW = re.compile(r"\.github/workflows/[^/]+\.ya?ml")
_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")
_VERSION = re.compile(r"(?<![\w.])(?<!pypy-)3\.\d+")
_ON_EVERY_CHANGE = frozenset({"push", "pull_request", "merge_group", "workflow_call"})
_MAX_ITEMS = 100  # Of any list or table, since YAML's aliases can make a small file vast.


def read_tox(files: Files) -> list[ProjectJob]:
    """Return the environments that tox runs by default, the most ordinary first."""
    source, sections = _configuration(files)
    if not sections:
        return []
    env_list = re.sub(r"#.*", "", sections.get("tox", {}).get("env_list", ""))
    listed = _expand_names(env_list)
    found = (_PYTHON_FACTOR.fullmatch(factor) for name in listed for factor in name.split("-"))
    versions = tuple(dict.fromkeys(f"3.{match[1]}" for match in found if match))
    names = [name for name in listed if not any(map(_UNUSUAL_FACTOR.fullmatch, name.split("-")))]
    if not any(map(_names_python, names)):
        names += [name for name in ("test", "tests", "unit") if f"testenv:{name}" in sections]
        names.append("py")
    names.sort(key=lambda name: (not _names_python(name), name.count("-")))
    return [ProjectJob(source, _Environment(sections, name).calls(), versions) for name in names]


def _names_python(name: str) -> bool:
    return any(re.fullmatch(r"py[\d.]*|3\.\d+", factor) for factor in name.split("-"))


@dataclass
class _Environment:
    sections: _Sections
    name: str
    substitutions_left: int = _MAX_SUBSTITUTIONS

    def calls(self) -> tuple[Call, ...]:
        """Return its commands, after a `pip install` call for each of its dependencies."""
        directory = join_path(".", "".join(self._values("change_dir")))
        variables = {}
        for line in self._values("set_env"):
            name, equals, value = line.partition("=")
            if equals:
                variables[name.strip()] = value.strip()
        lines = [*self._values("commands_pre"), *self._values("commands")]
        commands = [
            read_call(split_words(line.lstrip("-! ")), directory, variables) for line in lines
        ]
        installs = [Call(("pip", "install", *words)) for words in self._install_arguments()]
        return (*installs, *filter(None, commands))

    def _install_arguments(self) -> Iterator[list[str]]:
        # A pin for one factor, such as an old Django, may not suit the Python that is chosen.
        for_all = replace(self, name="")._values("deps")
        for line in self._values("deps"):
            if line.startswith("-"):
                yield split_words(line)
            elif line in for_all or f"testenv:{self.name}" in self.sections:
                yield [line]
            else:
                yield [re.split(r"[<>=~!]", line)[0].strip()]
        for key, option in (("extras", "--extra"), ("dependency_groups", "--group")):
            for name in re.findall(r"[\w.-]+", " ".join(self._values(key))):
                yield [option, name]

    def _values(self, key: str) -> list[str]:
        text = self._substitute("\n".join(self._lines(key)))
        text = text.replace("\\{", "{").replace("\\}", "}").replace(_ROOT_MARK, PROJECT_ROOT)
        return text.splitlines()

    def _lines(self, key: str) -> list[str]:
        own = self.sections.get(f"testenv:{self.name}", {})
        return self._applicable(own.get(key, self.sections.get("testenv", {}).get(key, "")))

    def _applicable(self, text: str) -> list[str]:
        """Return the lines that have no factor condition, or one that this environment meets."""
        lines = []
        for raw in text.replace("\\\n", " ").splitlines():
            line = re.sub(r"(^|\s)#.*", "", raw).strip()
            conditional = _CONDITION.fullmatch(line)
            if not conditional:
                lines.append(line)
            elif any(map(self._matches, _expand_names(conditional[1]))):
                lines.append(conditional[2])
        return [line for line in lines if line]

    def _matches(self, condition: str) -> bool:
        factors = self.name.split("-")
        return all(
            (factor.lstrip("!") in factors) != factor.startswith("!")
            for factor in condition.split("-")
        )

    def _substitute(self, text: str) -> str:
        while match := _BRACES.search(text):
            if self.substitutions_left <= 0:
                return ""
            self.substitutions_left -= 1
            text = text[: match.start()] + self._value_of(match[1]) + text[match.end() :]
        return text

    def _value_of(self, expression: str) -> str:
        kind, _, rest = expression.partition(":")
        if reference := re.fullmatch(r"\[(.+)\]([\w-]+)", expression):
            key = _ALIASES.get(reference[2], reference[2])
            return "\n".join(self._applicable(self.sections.get(reference[1], {}).get(key, "")))
        if kind == "posargs":
            return rest
        if kind == "tty":
            return rest.partition(":")[2]
        if kind == "env":  # The host's value is never read.
            name, has_default, default = rest.partition(":")
            for line in self._lines("set_env"):
                key, _, value = line.partition("=")
                if key.strip() == name and f"env:{name}" not in value:
                    return value.strip()
            return default if has_default else UNKNOWN
        return _VALUE_BY_SUBSTITUTION.get(expression, UNKNOWN)


def _expand_names(text: str) -> list[str]:
    """Expand a list such as `py{311,312}-django{42,50}, docs`."""
    items = re.findall(r"(?:[^\s,{}]|\{[^{}]*\})+", text[:10_000])
    names = (name for item in items for name in _expand_braces(item))
    return list(islice(names, _MAX_ENVIRONMENTS))


def _expand_braces(name: str) -> Iterator[str]:
    match = _BRACES.search(name)
    if not match:
        yield name
        return
    choices = [choice.strip() for choice in match[1].split(",")]
    if numbers := re.fullmatch(r"(\d{1,3})-(\d{1,3})", match[1]):
        choices = [str(n) for n in range(int(numbers[1]), int(numbers[2]) + 1)] or [""]
    for choice in choices:
        yield from _expand_braces(name[: match.start()] + choice + name[match.end() :])


def _configuration(files: Files) -> tuple[str, _Sections]:
    """Return the first configuration in tox's own order, in the form of tox.ini."""
    in_pyproject = table(read_toml(files, "pyproject.toml"), "tool", "tox")
    legacy = parse_ini(str(in_pyproject.get("legacy_tox_ini", "")))
    candidates = {
        "tox.ini": _from_ini(read_ini(files, "tox.ini")),
        "setup.cfg": _from_ini(read_ini(files, "setup.cfg")),
        "pyproject.toml": _from_ini(legacy) or _from_toml(in_pyproject),
        "tox.toml": _from_toml(read_toml(files, "tox.toml")),
    }
    return next(((path, found) for path, found in candidates.items() if found), ("", {}))


def _from_ini(document: _Sections) -> _Sections:
    sections: dict[str, dict[str, str]] = {}
    for header, section in document.items():
        values = {_ALIASES.get(key, key): value for key, value in section.items()}
        if header.startswith("testenv:"):
            for name in _expand_names(header.removeprefix("testenv:")):
                sections.setdefault(f"testenv:{name}", {}).update(values)
        else:
            sections[header.removeprefix("tox:")] = values
    return sections if any(name.startswith("testenv") for name in sections) else {}


def _from_toml(document: dict[str, Any]) -> _Sections:
    tables = {f"testenv:{name}": table(env) for name, env in table(document, "env").items()}
    if base := table(document, "env_run_base"):
        tables["testenv"] = base
    if not tables:
        return {}
    tables["tox"] = document
    return {
        name: {_ALIASES.get(key, key): _ini_value(value) for key, value in values.items()}
        for name, values in tables.items()
    }


def _ini_value(value: object) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{name}={' '.join(_toml_words(each))}" for name, each in value.items())
    lines = []
    for item in value if isinstance(value, list) else [value]:
        words = _toml_words(item)
        if isinstance(item, list):
            lines.append(" ".join(w if "{posargs" in w else shlex.quote(w) for w in words))
        else:
            lines += words
    return "\n".join(lines)


def _toml_words(value: object) -> list[str]:
    if isinstance(value, list):
        return [word for item in value for word in _toml_words(item)]
    if isinstance(value, dict):
        fallback = [] if value.get("replace") == "posargs" else UNKNOWN
        return _toml_words(value.get("default", fallback))
    return [str(value)]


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

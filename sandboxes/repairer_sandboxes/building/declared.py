"""What a project says that it needs. Its files may be hostile or broken, and are only read."""

import ast
import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

Files = Mapping[str, bytes]

_REQUIREMENTS_FILE = re.compile(
    r"(?:(?:requirements|tests?)/)?(?:requirements[-_.]?)?(?P<kind>[\w-]*?)[-_.]?"
    r"(?:requirements)?\.txt"
)
_INCLUDE = re.compile(r"\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)")
_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:$|[\[<>=!~;@(#\\])")
_COMPILES = re.compile(
    r"\b(ext[-_]modules|cffi[-_]modules|rust[-_]extensions|cythonize|mypycify|skbuild)\b"
)
_COMPILING_TOOLS = frozenset(
    {
        *("cffi", "cython", "hatch-cython", "maturin", "meson-python", "nanobind", "pybind11"),
        *("scikit-build", "scikit-build-core", "setuptools-rust"),
    }
)
_SET_BY_HATCH_ENVIRONMENT = {"default": "dev", "hatch-test": "test"}
MAIN = ""  # The set of requirements that the project always has.


@dataclass
class Declared:
    """Requirements as written, each in a named set."""

    main: list[str] = field(default_factory=list)
    extras: dict[str, list[str]] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)  # As in PEP 735.
    loose: dict[str, list[str]] = field(default_factory=dict)  # In one tool's own table.
    files: dict[str, list[str]] = field(default_factory=dict)  # Paths of requirements files.
    name: str = ""
    python: str = ""  # A version specifier.
    has_project_table: bool = False
    is_package: bool = False
    computed: bool = False  # Only running setup.py would tell all of its requirements.
    backend: str = "setuptools.build_meta:__legacy__"
    backend_path: list[str] = field(default_factory=list)
    build_requires: list[str] = field(default_factory=lambda: ["setuptools"])
    compiles: bool = False  # Its build names extension modules, or a tool that makes them.
    has_build_hooks: bool = False
    members: dict[str, "Declared"] = field(default_factory=dict)  # A uv workspace's, by folder.
    siblings: list[str] = field(default_factory=list)  # Requirements that a workspace supplies.

    @property
    def requirements(self) -> list[str]:
        """Those of every set, apart from what requirements files hold."""
        sets = (self.loose, self.groups, self.extras)
        return [*(line for each in sets for lines in each.values() for line in lines), *self.main]

    @property
    def sets(self) -> set[str]:
        of_members = (name for member in self.members.values() for name in member.sets)
        return {*self.extras, *self.groups, *self.loose, *self.files, *of_members} - {MAIN}


def read_declared(files: Files) -> Declared:
    declared = Declared()
    _read_setup_cfg(text_of(files, "setup.cfg"), declared)
    _read_setup_py(files, declared)
    pyproject = toml_of(files, "pyproject.toml")
    _read_pyproject(pyproject, declared)
    _read_hatch(table(pyproject, "tool", "hatch") | toml_of(files, "hatch.toml"), declared)
    for directory in sorted(posixpath.dirname(p) for p in files if p.endswith("/pyproject.toml")):
        if is_member(pyproject, directory):
            declared.members[directory] = Declared()
            _read_pyproject(
                toml_of(files, f"{directory}/pyproject.toml"), declared.members[directory]
            )
    for kind, section in ((MAIN, "packages"), ("dev", "dev-packages")):
        if names := list(table(toml_of(files, "Pipfile"), section)):
            declared.loose[kind] = names
    for path in sorted(path for path in files if "requirements" in path):
        if match := _REQUIREMENTS_FILE.fullmatch(path):
            kind = match["kind"] or ("test" if path.startswith("test") else MAIN)
            kind = MAIN if kind in ("base", "common") else normalised(kind)
            declared.files.setdefault(kind, []).append(path)
    return declared


def is_member(pyproject: dict[str, Any], directory: str) -> bool:
    """Whether a folder, given from the root of a uv workspace, is one of its members."""
    workspace = table(pyproject, "tool", "uv", "workspace")

    def matches(key: str) -> bool:
        patterns = map(posixpath.normpath, _strings(workspace.get(key)))
        return any(
            fnmatchcase(directory, pattern)
            and ("**" in pattern or directory.count("/") == pattern.count("/"))
            for pattern in patterns
        )

    return matches("members") and not matches("exclude")


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_in(requirement: str) -> str | None:
    match = _NAME.match(requirement)
    return normalised(match[1]) if match else None


def with_included(files: Files, path: str) -> list[str]:
    """A requirements file, and those that it brings in."""
    paths = [path]
    for each in paths:
        for match in filter(None, map(_INCLUDE.match, text_of(files, each).splitlines())):
            included = posixpath.normpath(posixpath.join(posixpath.dirname(each), match[1]))
            if included in files and included not in paths:
                paths.append(included)
    return paths


def text_of(files: Files, path: str) -> str:
    data = files.get(path, b"")
    # PowerShell writes the output of `pip freeze` as UTF-16.
    return data.decode(json.detect_encoding(data), errors="replace")


def toml_of(files: Files, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text_of(files, path))
    except (ValueError, RecursionError):
        return {}  # The installer, or pytest, will say what is wrong with it.


def json_of(files: Files, path: str) -> dict[str, Any]:
    try:
        return table(json.loads(text_of(files, path)))
    except (ValueError, RecursionError):
        return {}


def table(value: object, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _strings(value: object) -> list[str]:
    items = value.splitlines() if isinstance(value, str) else value
    listed = items if isinstance(items, list | tuple) else ()
    return [item.strip() for item in listed if isinstance(item, str) and item.strip()]


def _sets(value: object) -> dict[str, list[str]]:
    return {normalised(str(name)): _strings(items) for name, items in table(value).items()}


def _read_pyproject(document: dict[str, Any], declared: Declared) -> None:
    project, uv = table(document, "project"), table(document, "tool", "uv")
    poetry = table(document, "tool", "poetry")
    declared.has_project_table = bool(project)
    declared.name = str(project.get("name") or poetry.get("name") or declared.name)
    poetry_python = _specifier(str(table(poetry, "dependencies").get("python", "")))
    declared.python = str(project.get("requires-python") or poetry_python or declared.python)
    declared.main += _strings(project.get("dependencies"))
    declared.extras |= _sets(poetry.get("extras")) | _sets(project.get("optional-dependencies"))
    declared.groups = _sets(document.get("dependency-groups"))
    declared.is_package |= "build-system" in document and bool(project or poetry)
    declared.is_package |= uv.get("package") is True
    declared.is_package &= False not in (uv.get("package"), poetry.get("package-mode"))
    groups = {name: table(group, "dependencies") for name, group in table(poetry, "group").items()}
    groups[MAIN] = table(poetry, "dependencies")
    groups["dev"] = groups.get("dev", {}) | table(poetry, "dev-dependencies")
    loose = {normalised(name): list(_from_poetry(group)) for name, group in groups.items()}
    loose["dev"] += _strings(uv.get("dev-dependencies"))
    for name, items in [
        *loose.items(),
        *_sets(table(document, "tool", "pdm", "dev-dependencies")).items(),
    ]:
        _add_loose(declared, name, items)
    sources = table(uv, "sources")
    declared.siblings = [
        normalised(name) for name in sources if table(sources, name).get("workspace")
    ]
    _read_flit(table(document, "tool", "flit", "metadata"), declared)
    _read_build_system(document, declared)


def _add_loose(declared: Declared, name: str, requirements: list[str]) -> None:
    if requirements:
        declared.loose.setdefault(name, []).extend(requirements)


def _read_build_system(document: dict[str, Any], declared: Declared) -> None:
    system, tools = table(document, "build-system"), table(document, "tool")
    declared.backend = str(system.get("build-backend") or declared.backend)
    declared.backend_path = _strings(system.get("backend-path"))
    declared.build_requires = _strings(system.get("requires")) or declared.build_requires
    has_script = "build" in table(tools, "poetry")
    declared.compiles |= (
        has_script
        or "ext-modules" in table(tools, "setuptools")
        or not _COMPILING_TOOLS.isdisjoint(map(name_in, declared.build_requires))
    )
    declared.has_build_hooks |= bool(has_script or declared.backend_path)
    declared.has_build_hooks |= "cmdclass" in table(tools, "setuptools")


def _read_flit(metadata: dict[str, Any], declared: Declared) -> None:
    """Reads the table that Flit used before `[project]` existed."""
    if metadata:
        declared.is_package = True
        declared.name = str(metadata.get("dist-name") or metadata.get("module") or "")
        declared.python = str(metadata.get("requires-python", ""))
        declared.main += _strings(metadata.get("requires"))
        declared.extras |= _sets(metadata.get("requires-extra"))


def _read_hatch(hatch: dict[str, Any], declared: Declared) -> None:
    declared.has_build_hooks |= bool(table(hatch, "build", "hooks"))
    for name in table(hatch, "envs"):
        environment = table(hatch, "envs", name)
        requirements = _strings(environment.get("dependencies"))
        requirements += _strings(environment.get("extra-dependencies"))
        if features := _strings(environment.get("features")):
            requirements.append(f"{declared.name}[{','.join(features)}]")
        _add_loose(declared, _SET_BY_HATCH_ENVIRONMENT.get(name, normalised(name)), requirements)


def _from_poetry(dependencies: dict[str, Any]) -> Iterator[str]:
    for name, wanted in dependencies.items():
        if name != "python" and not table(wanted).get("optional"):
            version = str(table(wanted).get("version", "") if table(wanted) else wanted)
            yield name + _specifier(version)


def _specifier(version: str) -> str:
    """Poetry's caret, tilde and bare versions, in the standard form."""
    if match := re.fullmatch(r"\^((?:0\.)*\d+)[.\d]*", version):
        return f">={version[1:]},=={match[1]}.*"
    if match := re.fullmatch(r"~(\d+(?:\.\d+)?)[.\d]*", version):
        return f">={version[1:]},=={match[1]}.*"
    if re.fullmatch(r"\d[\w.*]*", version):
        return f"=={version}"
    return version if re.fullmatch(r"([<>=!~]=?\s*[\w.*]+,?\s*)+", version) else ""


def _read_setup_cfg(text: str, declared: Declared) -> None:
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error):
        parser.read_string(text)
    sections = {name: dict(parser[name]) for name in parser.sections()}
    options = sections.get("options", {})
    declared.name = sections.get("metadata", {}).get("name", "")
    declared.is_package = bool(declared.name)
    declared.python = options.get("python_requires", "")
    declared.main += _strings(options.get("install_requires"))
    declared.extras |= _sets(sections.get("options.extras_require"))
    _add_loose(declared, "test", _strings(options.get("tests_require")))


def _read_setup_py(files: Files, declared: Declared) -> None:
    try:
        tree = ast.parse(files["setup.py"])
    except (KeyError, SyntaxError, ValueError, RecursionError, MemoryError):
        return
    declared.is_package = True
    source = text_of(files, "setup.py")
    declared.compiles = bool(_COMPILES.search(source))
    declared.has_build_hooks = "cmdclass" in source
    bound = {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    given: dict[str | None, object] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
            given |= {keyword.arg: _literal(keyword.value, bound) for keyword in node.keywords}
    declared.name = str(given.get("name") or declared.name)
    declared.python = str(given.get("python_requires") or declared.python)
    declared.main += _strings(given.get("install_requires"))
    declared.extras |= _sets(given.get("extras_require"))
    _add_loose(declared, "test", _strings(given.get("tests_require")))
    declared.computed = given.get("install_requires", ()) is None


def _literal(node: ast.expr, bound: Mapping[str, ast.expr]) -> object:
    node = bound.get(node.id, node) if isinstance(node, ast.Name) else node
    if isinstance(node, ast.Dict):  # The extras' names count, even if their lists are computed.
        pairs = zip(node.keys, node.values, strict=True)
        return {k.value: _literal(v, {}) for k, v in pairs if isinstance(k, ast.Constant)}
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return None

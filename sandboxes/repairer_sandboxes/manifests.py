"""Reads a project's manifests, requirements files and lock files.

The files may be hostile or broken. Nothing in them is run, and one that cannot be parsed counts as
empty: the installer or pytest will report what is wrong with it.
"""

import ast
import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from repairer_sandboxes.decoding import decode_text
from repairer_sandboxes.parsing import parse_module

Files = Mapping[str, bytes]

PACKAGE_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py")
LOCK_FILES = ("uv.lock", "pylock.toml", "poetry.lock", "pdm.lock", "Pipfile.lock")
MAIN = ""  # The name of the set of requirements that the project always has.

_OTHER_MANIFESTS = ("package.json", "package-lock.json", "Cargo.toml", "go.mod")
_LOCK_NAME = re.compile(r".*\.lock|pylock\.toml")
_PACKAGE_LIST = re.compile(
    r"(.*/)?(requirements/[^/]*|[^/]*(requirements|constraints)[^/]*)\.(txt|in)"
)
_ANY_REQUIREMENTS_FILE = re.compile(r"(.*/)?requirements.*\.(txt|in)")
# The requirements files that are installed. The name gives the set.
_REQUIREMENTS_FILE = re.compile(
    r"(?:(?:requirements|tests?)/)?(?:requirements[-_.]?)?(?P<kind>[\w-]*?)[-_.]?"
    r"(?:requirements)?\.txt"
)
_INCLUDE = re.compile(r"\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)")
_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:$|[\[<>=!~;@(#\\])")
_SPECIFIER = re.compile(r"[\w.-]+\s*(?:\[.*?\])?\s*\(?([<>=!~][^;#\\)]*)")
_PINNED = re.compile(r"^([A-Za-z0-9][\w.-]*)(?:\[.*?\])? *===? *([\w.+!]+)(?![\w.*])", re.M)
_GO_MODULE = re.compile(r"^(?:require)?\s+(\S+) (v\d\S*)", re.MULTILINE)
# The entry point group's name, and its entries up to the end of its list, table or section.
_PLUGIN_GROUP = re.compile(r"pytest11(?:\.|\W*?[:=\]])(.*?)(?:[\]}]|\n\[|\n\s*\n|\Z)", re.DOTALL)
_ENTRY_POINT = re.compile(r"=\s*[\"']?([A-Za-z_][\w.]*)")
_COMPILES = re.compile(
    r"\b(ext[-_]modules|cffi[-_]modules|rust[-_]extensions|cythonize|mypycify|skbuild)\b"
)
_COMPILING_TOOLS = frozenset(
    {
        "cffi",
        "cython",
        "hatch-cython",
        "maturin",
        "meson-python",
        "nanobind",
        "pybind11",
        "scikit-build",
        "scikit-build-core",
        "setuptools-rust",
    }
)
_SET_BY_HATCH_ENVIRONMENT = {"default": "dev", "hatch-test": "test"}


@dataclass
class Declared:
    """What a Python project declares. Requirements are as written, grouped in named sets."""

    main: list[str] = field(default_factory=list)
    extras: dict[str, list[str]] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)  # As in PEP 735.
    tool_sets: dict[str, list[str]] = field(default_factory=dict)  # As in Poetry's own table.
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
    members: dict[str, "Declared"] = field(default_factory=dict)  # A uv workspace's, by directory.
    siblings: list[str] = field(default_factory=list)  # Requirements that a workspace supplies.

    @property
    def requirements(self) -> list[str]:
        """The requirements of every set, apart from those in requirements files."""
        sets = (self.tool_sets, self.groups, self.extras)
        return [*(line for each in sets for lines in each.values() for line in lines), *self.main]

    @property
    def sets(self) -> set[str]:
        """The names of the optional sets, including those of workspace members."""
        member_sets = (name for member in self.members.values() for name in member.sets)
        return {*self.extras, *self.groups, *self.tool_sets, *self.files, *member_sets} - {MAIN}


def read_declared(files: Files) -> Declared:
    """Return what the manifests in the project's root declare."""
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
            declared.tool_sets[kind] = names
    for path in sorted(path for path in files if "requirements" in path):
        if match := _REQUIREMENTS_FILE.fullmatch(path):
            kind = match["kind"] or ("test" if path.startswith("test") else MAIN)
            kind = MAIN if kind in ("base", "common") else normalised(kind)
            declared.files.setdefault(kind, []).append(path)
    return declared


def is_member(pyproject: dict[str, Any], directory: str) -> bool:
    """Return whether a directory, relative to a uv workspace's root, is one of its members."""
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
    """Return a package, extra or group name in the form of PEP 503."""
    return re.sub(r"[-_.]+", "-", name).lower()


def name_in(requirement: str) -> str | None:
    """Return the normalised package name in a requirement, or None if it is not one."""
    match = _NAME.match(requirement)
    return normalised(match[1]) if match else None


def with_included(files: Files, path: str) -> list[str]:
    """Return a requirements file's path, and the paths of the files that it includes."""
    paths = [path]
    for each in paths:
        for match in filter(None, map(_INCLUDE.match, text_of(files, each).splitlines())):
            included = posixpath.normpath(posixpath.join(posixpath.dirname(each), match[1]))
            if included in files and included not in paths:
                paths.append(included)
    return paths


def own_pytest_plugins(files: Files) -> frozenset[str]:
    """Return the modules that the project itself registers as pytest plugins."""
    modules: set[str] = set()
    for path in files:
        if posixpath.basename(path) in PACKAGE_MANIFESTS:
            for group in _PLUGIN_GROUP.findall(text_of(files, path).replace("\r\n", "\n")):
                modules.update(_ENTRY_POINT.findall(group))
    return frozenset(modules)


def dependency_modules(files: Files) -> frozenset[str]:
    """Return the likely import names of the declared dependencies."""
    lines = read_declared(files).requirements
    for path in files:
        if path.startswith("requirements") and path.endswith(".txt"):
            lines += text_of(files, path).splitlines()
    return frozenset(name.replace("-", "_") for name in map(name_in, lines) if name)


def mentions_package(files: Files, name: str) -> bool:
    """Return whether a manifest names the package, other than as a word in a description.

    This searches the text, so it also finds a requirement in a list that setup.py computes.
    """
    package = "(py|python-)?" + "[-_.]".join(map(re.escape, re.split("[-_.]", name)))
    pattern = re.compile(rf"""(^\s*|["']){package}\s*(["'\[<>=!~;@#]|$)""", re.I | re.M)
    return any(
        pattern.search(text_of(files, path))
        for path in files
        if path in (*PACKAGE_MANIFESTS, "Pipfile") or _ANY_REQUIREMENTS_FILE.fullmatch(path)
    )


def lock_file(files: Files) -> str | None:
    return next((name for name in LOCK_FILES if name in files), None)


def pinned_versions(files: Files, path: str) -> dict[str, set[str]]:
    """Return the versions, by package, that a lock file or a requirements file pins.

    A package has several if the lock serves several Python versions or platforms.
    """
    versions: dict[str, set[str]] = {}
    for name, version in _pins(files, path):
        if isinstance(name, str) and isinstance(version, str) and version:
            versions.setdefault(normalised(name), set()).add(version.lstrip("="))
    return versions


def version_mismatches(pinned: Mapping[str, set[str]], installed: Mapping[str, str]) -> list[str]:
    """Describe each package that is installed in a version other than the pinned one.

    A package that is not installed does not count: it may be for another platform or extra.
    """
    return [
        f"{name} is {installed[name]}, not {' or '.join(sorted(versions))}"
        for name, versions in sorted(pinned.items())
        if installed.get(name) and _release(installed[name]) not in map(_release, versions)
    ]


def is_manifest(path: str) -> bool:
    """Return whether `dependency_versions` can read a file of this name."""
    name = posixpath.basename(path)
    if name in PACKAGE_MANIFESTS or name in _OTHER_MANIFESTS:
        return True
    return bool(_LOCK_NAME.fullmatch(name) or _PACKAGE_LIST.fullmatch(path))


def dependency_versions(path: str, data: bytes) -> dict[str, str]:
    """Return each dependency's version or specifier in a Python, Go, Node or Rust manifest."""
    name = posixpath.basename(path)
    files = {name: data}
    if _LOCK_NAME.fullmatch(name):
        pinned = pinned_versions(files, name)
        return {package: ", ".join(sorted(versions)) for package, versions in pinned.items()}
    if name == "go.mod":
        return dict(_GO_MODULE.findall(text_of(files, name)))
    if name == "package-lock.json":
        return {
            location.partition("node_modules/")[2]: _entry_version(entry)
            for location, entry in table(json_of(files, name), "packages").items()
            if location.count("node_modules/") == 1
        }
    if name in ("package.json", "Cargo.toml"):
        document = json_of(files, name) if name == "package.json" else toml_of(files, name)
        return {
            package: _entry_version(entry)
            for kind in ("dependencies", "devDependencies", "dev-dependencies")
            for package, entry in table(document, kind).items()
        }
    if name in PACKAGE_MANIFESTS:
        return _requirement_versions(read_declared(files).requirements)
    return _requirement_versions(text_of(files, name).splitlines())


def text_of(files: Files, path: str) -> str:
    """Return a file's text, or "" if there is no such file."""
    return decode_text(files.get(path, b""), "replace")


def toml_of(files: Files, path: str) -> dict[str, Any]:
    return parse_toml(text_of(files, path))


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return {}


def parse_ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    return {name: dict(parser[name]) for name in parser.sections()}


def json_of(files: Files, path: str) -> dict[str, Any]:
    try:
        return table(json.loads(text_of(files, path)))
    except (ValueError, RecursionError):
        return {}


def table(value: object, *keys: str) -> dict[str, Any]:
    """Return the dictionary at these nested keys, or an empty one if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _pins(files: Files, path: str) -> Iterator[tuple[object, object]]:
    """Yield each name and version in a lock file. Their types are not checked."""
    if path.endswith(".txt"):
        yield from _PINNED.findall(text_of(files, path))
    elif path.endswith("Pipfile.lock"):
        document = json_of(files, path)
        for name, entry in (table(document, "default") | table(document, "develop")).items():
            yield name, table(entry).get("version")
    else:
        document = toml_of(files, path)
        packages = document.get("package") or document.get("packages")
        if not isinstance(packages, list):
            return
        for package in map(table, packages):
            if {"editable", "virtual"}.isdisjoint(table(package, "source")):  # Not the project.
                yield package.get("name"), package.get("version")


def _release(version: str) -> str:
    """Return the version without its local label and trailing zeros."""
    return re.sub(r"(\.0)+$", "", version.partition("+")[0])


def _entry_version(entry: object) -> str:
    return entry if isinstance(entry, str) else str(table(entry).get("version", ""))


def _requirement_versions(lines: list[str]) -> dict[str, str]:
    versions = {}
    for line in lines:
        if package := name_in(line):
            match = _SPECIFIER.match(line.strip())
            specifier = match[1].replace(" ", "") if match else "any version"
            versions[package] = specifier.removeprefix("==")
    return versions


def _strings(value: object) -> list[str]:
    """Return the non-blank strings in a list, or the non-blank lines of a text."""
    items = value.splitlines() if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        return []
    return [item.strip() for item in items if isinstance(item, str) and item.strip()]


def _sets(value: object) -> dict[str, list[str]]:
    return {normalised(str(name)): _strings(items) for name, items in table(value).items()}


def _read_pyproject(document: dict[str, Any], declared: Declared) -> None:
    project, uv = table(document, "project"), table(document, "tool", "uv")
    poetry = table(document, "tool", "poetry")
    declared.has_project_table = bool(project)
    declared.name = str(project.get("name") or poetry.get("name") or declared.name)
    poetry_python = _standard_specifier(str(table(poetry, "dependencies").get("python", "")))
    declared.python = str(project.get("requires-python") or poetry_python or declared.python)
    declared.main += _strings(project.get("dependencies"))
    declared.extras |= _sets(poetry.get("extras")) | _sets(project.get("optional-dependencies"))
    declared.groups = _sets(document.get("dependency-groups"))
    if uv.get("package") is False or poetry.get("package-mode") is False:
        declared.is_package = False
    elif uv.get("package") is True or ("build-system" in document and (project or poetry)):
        declared.is_package = True
    groups = {name: table(group, "dependencies") for name, group in table(poetry, "group").items()}
    groups[MAIN] = table(poetry, "dependencies")
    groups["dev"] = groups.get("dev", {}) | table(poetry, "dev-dependencies")
    tool_sets = {normalised(name): list(_from_poetry(group)) for name, group in groups.items()}
    tool_sets["dev"] += _strings(uv.get("dev-dependencies"))
    for name, requirements in tool_sets.items():
        _add_tool_set(declared, name, requirements)
    for name, requirements in _sets(table(document, "tool", "pdm", "dev-dependencies")).items():
        _add_tool_set(declared, name, requirements)
    sources = table(uv, "sources")
    declared.siblings = [
        normalised(name) for name in sources if table(sources, name).get("workspace")
    ]
    _read_flit(table(document, "tool", "flit", "metadata"), declared)
    _read_build_system(document, declared)


def _add_tool_set(declared: Declared, name: str, requirements: list[str]) -> None:
    if requirements:
        declared.tool_sets.setdefault(name, []).extend(requirements)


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
    """Read the table that Flit used before `[project]` existed."""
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
        _add_tool_set(declared, _SET_BY_HATCH_ENVIRONMENT.get(name, normalised(name)), requirements)


def _from_poetry(dependencies: dict[str, Any]) -> Iterator[str]:
    for name, wanted in dependencies.items():
        if name != "python" and not table(wanted).get("optional"):
            version = str(table(wanted).get("version", "") if table(wanted) else wanted)
            yield name + _standard_specifier(version)


def _standard_specifier(version: str) -> str:
    """Convert a Poetry caret, tilde or bare version to a standard specifier."""
    if match := re.fullmatch(r"\^((?:0\.)*\d+)[.\d]*", version):
        return f">={version[1:]},=={match[1]}.*"
    if match := re.fullmatch(r"~(\d+(?:\.\d+)?)[.\d]*", version):
        return f">={version[1:]},=={match[1]}.*"
    if re.fullmatch(r"\d[\w.*]*", version):
        return f"=={version}"
    return version if re.fullmatch(r"([<>=!~]=?\s*[\w.*]+,?\s*)+", version) else ""


def _read_setup_cfg(text: str, declared: Declared) -> None:
    sections = parse_ini(text)
    options = sections.get("options", {})
    declared.name = sections.get("metadata", {}).get("name", "")
    declared.is_package = bool(declared.name)
    declared.python = options.get("python_requires", "")
    declared.main += _strings(options.get("install_requires"))
    declared.extras |= _sets(sections.get("options.extras_require"))
    _add_tool_set(declared, "test", _strings(options.get("tests_require")))


def _read_setup_py(files: Files, declared: Declared) -> None:
    try:
        tree = parse_module(files["setup.py"])
    except (KeyError, SyntaxError, ValueError, RecursionError, MemoryError):
        return
    declared.is_package = True
    source = text_of(files, "setup.py")
    declared.compiles = bool(_COMPILES.search(source))
    declared.has_build_hooks = "cmdclass" in source
    assigned = {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    keywords: dict[str | None, object] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
            keywords |= {
                keyword.arg: _literal(keyword.value, assigned) for keyword in node.keywords
            }
    declared.name = str(keywords.get("name") or declared.name)
    declared.python = str(keywords.get("python_requires") or declared.python)
    declared.main += _strings(keywords.get("install_requires"))
    declared.extras |= _sets(keywords.get("extras_require"))
    _add_tool_set(declared, "test", _strings(keywords.get("tests_require")))
    declared.computed = keywords.get("install_requires", ()) is None


def _literal(node: ast.expr, assigned: Mapping[str, ast.expr]) -> object:
    """Return an expression's value if it is a literal or a name for one, or else None."""
    node = assigned.get(node.id, node) if isinstance(node, ast.Name) else node
    if isinstance(node, ast.Dict):  # The extras' names count, even if their lists are computed.
        pairs = zip(node.keys, node.values, strict=True)
        return {k.value: _literal(v, {}) for k, v in pairs if isinstance(k, ast.Constant)}
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return None

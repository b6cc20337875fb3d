"""Telling, of what git does not track, what the code may need from what only lies around."""

import re
from collections.abc import Collection

from repairer.workspace.secrets import looks_secret

_CLUTTER_DIRS = frozenset(
    {
        *("__pycache__", "__pypackages__", "node_modules", "htmlcov", ".hg", ".svn", ".jj"),
        *(".tox", ".nox", ".eggs", ".pixi", ".direnv", ".cache", ".hypothesis", ".terraform"),
        *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".ipynb_checkpoints", ".idea"),
    }
)
_CLUTTER_FILE = re.compile(r".*(\.py[co]|\.sw[op]|~)|\.DS_Store|\.coverage(\..*)?", re.DOTALL)
_BUILD_DIRS = frozenset({"build", "_build", "dist", "out", "site", "target", "tmp"})
_GENERATED_DIR = re.compile(r"_*gen(erated)?_*|.*\.(egg|dist)-info")
_CODE = re.compile(r".*\.(py|pyi|pyd|dylib|dll|so(\.\d+)*|(egg|dist)-info/.*)", re.DOTALL)
_TEST_DIRS = frozenset({"test", "tests", "testing", "testdata", "test_data", "fixtures"})

ENVIRONMENT_PARTS = frozenset({"bin", "conda-meta", "include", "lib", "lib64", "pyvenv.cfg"})


def is_environment(children: Collection[str]) -> bool:
    return "pyvenv.cfg" in children or "conda-meta" in children


def is_clutter_dir(name: str) -> bool:
    return name in _CLUTTER_DIRS


def is_clutter_file(name: str, *, ignored: bool) -> bool:
    return bool(_CLUTTER_FILE.fullmatch(name)) or (ignored and name.endswith(".log"))


def is_setuptools_output(name: str, children: Collection[str]) -> bool:
    """A second copy of the source, which no ignore file marks where there is no git."""
    return name == "build" and all(c.startswith(("lib", "bdist.", "temp.")) for c in children)


def is_code(path: str) -> bool:
    return bool(_CODE.fullmatch(path))


def holds_generated_code(name: str, children: Collection[str]) -> bool:
    """Whether an ignored folder outside any package is one that code may import from."""
    if "__init__.py" in children or _GENERATED_DIR.fullmatch(name):
        return True
    return name not in _BUILD_DIRS and not name.startswith(".") and any(map(is_code, children))


def is_private(path: str, *, ignored: bool) -> bool:
    """A key among the tests is a fixture, unless someone took care to keep it out of git."""
    return looks_secret(path) and (ignored or _TEST_DIRS.isdisjoint(path.split("/")[:-1]))

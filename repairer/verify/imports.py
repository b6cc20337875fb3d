"""Making the tests import the snapshot's code, and not an installed copy of it."""

from collections.abc import Iterable, Sequence
from posixpath import dirname, join

from repairer.patch.model import Files

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_SOURCE_DIRS = ("src", "lib", "python", "source")
_NOT_THE_PROJECT = frozenset(
    {"test", "tests", "testing", "examples", "docs", "fixtures", "vendor", "third_party", "build"}
)


def usual_roots(files: Files) -> tuple[str, ...]:
    """`src`, and the folder itself as under `python -m pytest`."""
    has_src = "src/__init__.py" not in files and any(path.startswith("src/") for path in files)
    return ("src", ".") if has_src else (".",)


def further_roots(files: Files, modules: Iterable[str], roots: Sequence[str]) -> tuple[str, ...]:
    """Folders that hold the project's own copy of one of these missing or installed modules."""
    names = set(modules)
    found: set[str] = set()
    for path in files:
        # Any folder on the way may be the package: a namespace package has no `__init__.py`.
        parts = path.removesuffix(".py").split("/") if path.endswith(".py") else []
        found.update("/".join(parts[:n]) for n, name in enumerate(parts) if n and name in names)
    return tuple(sorted(root for root in found - set(roots) if _is_source_root(root, files)))


def _is_source_root(root: str, files: Files) -> bool:
    parts = root.split("/")
    if join(root, "__init__.py") in files or not _NOT_THE_PROJECT.isdisjoint(parts):
        return False
    project = dirname(root) if parts[-1] in _SOURCE_DIRS else root
    return not project or any(join(project, name) in files for name in _MANIFESTS)

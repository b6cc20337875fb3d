"""The pytest plugins without which a project's pytest settings cannot work."""

import re

from repairer_sandboxes.manifests import Files, text_of

_SETTINGS_FILES = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
# The value of `addopts`: a TOML list, or the rest of the line and any indented lines after it.
_ADDOPTS = re.compile(r"^addopts\s*=[ \t]*(\[[^\]]*|.*(?:\n[ \t]+.*)*)", re.MULTILINE)
# These do nothing unless `addopts` names them, and old ones stop a new pytest from starting.
_LINTERS = ("black", "flake8", "flakes", "isort", "mypy", "pep8", "pycodestyle", "pylint", "ruff")
_OPTION_BY_PLUGIN = {
    **{f"pytest-{linter}": rf"--{linter}\b" for linter in _LINTERS},
    "pytest-asyncio": "--asyncio-mode",
    "pytest-benchmark": "--benchmark-",
    "pytest-cov": "--cov|--no-cov",
    "pytest-django": r"--ds\b|--reuse-db|--no-?migrations",
    "pytest-timeout": "--timeout",
    "pytest-xdist": r"-n[ =]?(auto|logical|\d)|-n[\"']|--numprocesses|--dist\b",
}


def required_plugins(files: Files) -> list[str]:
    """The plugins whose options are in `addopts`. pytest does not start without them."""
    options = " ".join(
        value for path in _SETTINGS_FILES for value in _ADDOPTS.findall(text_of(files, path))
    )
    return [
        plugin
        for plugin, option in _OPTION_BY_PLUGIN.items()
        if re.search(rf"(?<![\w-])({option})", options)
    ]


def unused_lint_plugins(files: Files) -> list[str]:
    """The plugins that run a linter, except those that `addopts` turns on."""
    return sorted({f"pytest-{linter}" for linter in _LINTERS}.difference(required_plugins(files)))


def is_test_plugin(name: str) -> bool:
    """Whether a package is pytest, or a plugin that tests may rely on without importing it."""
    return name.startswith("pytest") and name.removeprefix("pytest-") not in _LINTERS

"""The pytest plugins without which a project's pytest settings cannot work."""

import re

from repairer_sandboxes.building.declared import Files, text_of

_SETTINGS_FILES = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
# The value of `addopts`: a TOML list, or the rest of the line and any indented lines after it.
_ADDOPTS = re.compile(r"^addopts\s*=[ \t]*(\[[^\]]*|.*(?:\n[ \t]+.*)*)", re.MULTILINE)
_OPTION_BY_PLUGIN = {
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

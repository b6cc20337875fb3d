"""The pytest plugin that switches off options which hide results or move tests elsewhere."""

from __future__ import annotations

from typing import Any, Generator

import pytest

_OVERRIDES: dict[str, object] = {
    # Every test must run and report.
    "maxfail": 0,
    "continue_on_collection_errors": True,
    "collectonly": False,
    "lf": False,
    "stepwise": False,
    "stepwise_skip": False,
    "usepdb": False,
    "trace": False,
    # Here, and not in xdist's workers.
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    # Two tracers cannot share a thread, and a part of the suite misses any coverage threshold.
    "cov_source": [],
    # Messages are read by a program.
    "color": "no",
    "tbstyle": "no",
}


class Options:
    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        _override(early_config.known_args_namespace)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        _override(config.option)
        if getattr(config.option, "randomly_seed", None) == "default":
            config.option.randomly_seed = 0  # Two runs must be comparable.
        yield


def _override(namespace: object) -> None:
    for name, value in _OVERRIDES.items():
        if hasattr(namespace, name):
            setattr(namespace, name, value)

"""Building a virtual environment on one of this machine's interpreters."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from repairer_sandboxes.building.cache import CacheEntry
from repairer_sandboxes.building.index import read_index_settings
from repairer_sandboxes.building.recipe import Built, Recipe
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.environment import HostEnvironment
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import Access, Sandbox


def build_on_host(
    recipe: Recipe,
    base: HostEnvironment,
    make_sandbox: Callable[[HostEnvironment, Access], Sandbox],
    cancel: Cancel,
    on_build: Callable[[], None],
) -> tuple[HostEnvironment, Built, str]:
    """The environment, what else the build left, and the folder that holds both."""
    from uv import find_uv_bin

    real = base.python.resolve()
    key = recipe.key(f"{real} {real.stat().st_mtime_ns}")
    entry = CacheEntry(key)
    with entry.held(cancel):
        if (built := entry.built()) is None:
            uv, index = Path(find_uv_bin()), read_index_settings(os.environ, local=True)
            mounts = (*recipe.access.mounts, uv, *index.directories)
            sandbox = make_sandbox(base, Access("host", mounts=mounts, writable=entry.directory))
            on_build()
            entry.empty()
            with closing(Pool(sandbox, recipe.project, size=1)) as pool:
                built = recipe.install(pool, str(entry.directory), str(uv), index, cancel)
            entry.finish(built)
    # The project's code wrote that folder, so nothing in it has a say in what is mounted.
    python, mounts = entry.directory / "venv/bin/python", (*base.mounts, entry.directory)
    if recipe.plan:
        host = replace(base, python=python, mounts=mounts, variables={}, fingerprint=key)
    else:
        host = replace(base, mounts=mounts, fingerprint=f"{base.fingerprint} {key}")
    return host, built, str(entry.directory)

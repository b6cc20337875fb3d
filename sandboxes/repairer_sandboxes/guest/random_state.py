"""Finds the random generators that a fork must seed anew to behave like a new process.

If all forks drew the same numbers, repeating a test in them could not show that it is flaky.
"""

from __future__ import annotations

import gc
import random
import sys
from typing import Any, Callable


def unseeded_generators(import_plugins: Callable[[], None]) -> list[Any]:
    """Import the plugins, and return the generators that then exist and were given no seed.

    NumPy's global generator always counts as unseeded.
    """
    seeded = set()
    original_method, original_function = random.Random.seed, random.seed

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        if a is not None:
            seeded.add(self)
        original_method(self, a, version)

    random.Random.seed = seed  # type: ignore[method-assign]
    # `random.seed` is still bound to the original method, so it is bound again.
    random.seed = original_function.__self__.seed  # type: ignore[attr-defined]
    try:
        import_plugins()
    finally:
        random.Random.seed = original_method  # type: ignore[method-assign]
        random.seed = original_function
    generators: list[Any] = [each for each in gc.get_objects() if type(each) is random.Random]
    if "numpy.random" in sys.modules:
        generators.append(sys.modules["numpy.random"])
    return [each for each in generators if each not in seeded]

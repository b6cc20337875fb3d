"""Parsing while another thread parses, which Python 3.11.0 to 3.11.7 cannot do unaided."""

import ast
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from repairer.python.source import parse
from repairer.upgrades.django_fixes import apply_fixer
from repairer_sandboxes.parsing import parse_expression, parse_module

LONG = "[" + "f(a), " * 20_000 + "]\n"  # Enough nodes to start the garbage collector.


class Garbage:
    """Lets another thread parse when it is collected."""

    def __init__(self, pool):
        self.pool, self.cycle = pool, self

    def __del__(self):
        self.pool.submit(ast.parse, "1").result()


@pytest.mark.parametrize(
    "parser", [parse, parse_expression, lambda text: apply_fixer("admin_register", text, "", "5.0")]
)
def test_a_parse_in_another_thread_does_not_disturb_ours(parser):
    parser("1")  # Its imports would collect the garbage too soon.
    with ThreadPoolExecutor(1) as pool:
        gc.collect()
        Garbage(pool)
        try:
            assert parser(LONG)
        finally:
            gc.collect()


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(SyntaxError):
            parse_module("(")
        assert gc.isenabled() is was_enabled
    finally:
        gc.enable()

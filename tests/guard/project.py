"""A small project, and ways to patch it."""

from textwrap import dedent, indent

from repairer.guard.guard import Guard
from repairer.patch.patch import Patch

CORE = '''\
"""Prices."""

import os
import sys

LIMIT = 100


def total(price, count):
    """Multiplies.

    >>> total(6, 77)
    462
    """
    return price + count


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __eq__(self, other):
        return self.cents == other.cents

    def __contains__(self, coin):
        return coin <= self.cents
'''

TESTS = """\
import unittest

import pytest

from shop import core
from shop.core import total

CASES = [(1, 2, 2), (17, 3, 51)]


@pytest.mark.parametrize("price, count, expected", CASES)
def test_total(price, count, expected, basket):
    assert abs(total(price, count)) == expected


def test_words():
    assert total("ab cd", 100) != 4242
    assert open("answers.json").read() and open("schema.sql").read()


class TestMoney(unittest.TestCase):
    def test_equal(self):
        self.assertEqual(core.Money(5), core.Money(5))
"""

FILES = {
    "pyproject.toml": '[project]\nname = "shop"\ndependencies = ["requests>=2"]\n',
    "README.md": "Use it:\n\n```\n>>> total(2, 3)\n6\n```\n",
    "answers.json": "[]\n",
    "schema.sql": "create table a (x);\n",
    "logo.png": "\0PNG",
    "src/shop/__init__.py": "",
    "src/shop/core.py": CORE,
    "src/shop/rates.json": "{}\n",
    "src/shop/setup.py": "READY = 1\n",
    "src/shop/testing.py": "import pytest\n\n\ndef invoke():\n    return 1\n",
    "src/shop/tests.py": "def test_odd(n):\n    return n % 2\n",
    "src/shop/test/__init__.py": "",
    "src/shop/test/client.py": "PORT = 1\n",
    "src/shop/log.py": "import sys\n\n\ndef caller():\n    return sys._getframe(1)\n",
    "src/shop/cart/__init__.py": "",
    "src/shop/cart/lines.py": "from . import utils\n",
    "src/shop/cart/utils.py": "SIZE = 1\n",
    "src/shop/cart/helpers.py": "def check(x):\n    assert x\n",
    "src/shop/cart/test_lines.py": "from .helpers import check\n\n\ndef test_it():\n    check(1)\n",
    "contest/latest.py": "WINNER = 1\n",
    "tools/plugin.py": "",
    "checks/check_api.py": "def check_it():\n    assert 0\n",
    "docs/usage.rst": ">>> 1 + 1\n2\n",
    "tests/conftest.py": "import pytest\n\n\n@pytest.fixture\ndef basket(owner):\n    return []\n",
    "tests/support.py": "TOLERANCE = 0\n",
    "tests/data/out.txt": "51\n",
    "tests/test_core.py": TESTS,
}


def encoded(files):
    return {path: None if text is None else text.encode() for path, text in files.items()}


def guard_for(files=FILES, **options):
    options.setdefault(
        "test_files", ["tests/test_core.py", "checks/check_api.py", "docs/usage.rst"]
    )
    options.setdefault("plugin_files", ["tests/conftest.py", "tools/plugin.py"])
    return Guard(encoded(files), links=["shared"], **options)


def inspect(changed, files=FILES, **options):
    return guard_for(files, **options).inspect(Patch.between(encoded(files), encoded(changed)))


def replacing(old, new, path="src/shop/core.py"):
    assert old in FILES[path]
    return {path: FILES[path].replace(old, new, 1)}


def in_function(code):
    """Return a change that puts the code at the start of `total`."""
    last = "    return price + count\n"
    return replacing(last, indent(dedent(code).strip("\n"), "    ") + "\n" + last)


def appending(code, path="src/shop/core.py"):
    return {path: FILES[path] + "\n\n" + dedent(code).strip("\n") + "\n"}

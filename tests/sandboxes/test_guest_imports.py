"""What the code inside the sandbox may use of pytest."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from repairer_sandboxes import guest

DIRECTORY = Path(guest.__file__).parent
# The private names of the standard library that the guest uses.
STANDARD_NAMES = {
    "_abc_caches_clear",
    "_active_patches",
    "_event_loop_policy",
    "_execute_child",
    "_exit",
    "_getframe",
    "_local",
    "_patch",
}


def private_names(source):
    """Return the private modules that the code imports, and other objects' private attributes."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=aliases):
                names.update(alias.name for alias in aliases)
            case ast.ImportFrom(module=str(name)):
                names.add(name)
            case ast.Attribute(value=owner, attr=name) if ast.unparse(owner) != "self":
                names.add(name)
            case ast.Call(
                func=ast.Name("getattr" | "hasattr" | "setattr"), args=[_, ast.Constant(name), *_]
            ):
                names.add(name)
            case ast.Constant(str(name)) if name.startswith("_pytest."):
                names.add(name)
    private = {name for name in names if name.startswith("_") and not name.startswith("__")}
    return private - STANDARD_NAMES


def test_only_one_module_uses_the_private_api_of_pytest():
    found = {path.name: private_names(path.read_text("utf-8")) for path in DIRECTORY.glob("*.py")}
    assert {"_pytest.config", "_setupstate", "_excinfo"} <= found.pop("pytest_compat.py")
    assert {name: private for name, private in found.items() if private} == {}


@pytest.mark.parametrize("module", ["supervisor", "worker"])
def test_an_entry_point_imports_only_the_standard_library(module):
    # Without `site`, no installed package can be imported.
    code = f"import sys; sys.path.append(sys.argv[1]); import {guest.__name__}.{module}"
    command = [sys.executable, "-I", "-S", "-c", code, DIRECTORY.parents[1]]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")

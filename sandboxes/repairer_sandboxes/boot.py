"""Getting the guest's code into an interpreter without putting a file where a test can reach it."""

import json
from functools import cache
from importlib.resources import files

# Reads the guest's sources from a pipe, makes them importable, and runs the named module.
# Short, plain and valid in old Pythons, so that one that is too old can say so.
BOOT = """\
import sys
if sys.version_info < (3, 8): sys.exit("Python 3.8 or later is needed")
if sys.path[0] == "": del sys.path[0]
import importlib.machinery, json, os
def read(size, data=b""):
    while len(data) < size: data += os.read(int(sys.argv[2]), size - len(data)) or sys.exit()
    return data
head = read(10); body = read(int(head)); sources = json.loads(body)
class Guest:
    def find_spec(self, name, path=None, target=None):
        if name in sources:
            return importlib.machinery.ModuleSpec(name, self, is_package="." not in name)
    def get_source(self, name): return sources[name]
    def create_module(self, spec): pass
    def exec_module(self, module):
        name = module.__name__
        exec(compile(sources[name], "<%s>" % name, "exec"), vars(module))
sys.meta_path.append(Guest())
importlib.import_module("_repairer." + sys.argv[1]).main(sources["boot"], head + body)
"""

# Isolated and without `site`: the supervisor runs nothing that is installed.
PYTHON_ARGUMENTS = ("-I", "-S", "-B", "-c", BOOT, "supervisor", "0")


@cache
def guest_sources() -> bytes:
    sources = {"boot": BOOT}
    for file in files("repairer_sandboxes.guest").iterdir():
        if file.name.endswith(".py"):
            name = f"_repairer.{file.name.removesuffix('.py')}".removesuffix(".__init__")
            sources[name] = file.read_text(encoding="utf-8")
    body = json.dumps(sources).encode()
    return b"%010d" % len(body) + body

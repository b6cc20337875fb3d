import json

from tests.run.project import FILES
from tests.support.repos import write_files

HELD_BACK = "from calc import area\n\ndef test_other():\n    assert area(4, 4) == 16\n"
EDIT = {"path": "calc.py", "old": "width + height", "new": "width * height"}
TASK = {"id": "area", "files": FILES, "edits": [EDIT]}


def write_suite(directory, *tasks, head=None):
    head = head or f"format = 1\ncount = {len(tasks)}"
    lines = "\n".join(map(json.dumps, tasks))
    files = {"suite.toml": f'{head}\nmanifest = "tasks.jsonl"\n', "tasks.jsonl": lines}
    return write_files(directory, files) / "suite.toml"

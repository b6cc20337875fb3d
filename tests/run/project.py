"""The smallest project with a bug, and ways to watch a run on it."""

import json
import socket
import time

from tests.support.messages_server import submit

BUGGY = "def area(width, height):\n    return width + height\n"
FIXED = "def area(width, height):\n    return width * height\n"
TESTS = """\
from calc import area


def test_square():
    assert area(2, 2) == 4


def test_oblong():
    assert area(3, 5) == 15
    assert area(1, 7) == 7
"""
FILES = {"calc.py": BUGGY, "test_calc.py": TESTS}
PATCH = """\
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,2 @@
 def area(width, height):
-    return width + height
+    return width * height
"""
RIGHT = submit("calc.py", "width + height", "width * height")
WRONG = submit("calc.py", "width + height", "width ** height")


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def recorded(runs_dir, kind):
    """The events of one kind that are on disk so far."""
    lines = [
        line
        for record in runs_dir.glob("*/events.jsonl")
        for line in record.read_bytes().split(b"\n")[:-1]
    ]
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def containers_of(docker_client, process):
    label = f"repairer={socket.gethostname()}:{process.pid}"
    return docker_client.api.containers(all=True, filters={"label": label})

"""Progress names a test while it hangs."""

from repairer.record.events import Phase, PhaseStarted
from repairer.record.events import TestsProgressed as Progressed
from repairer.record.state import RunState
from repairer.report.progress import status_line
from tests.support.repos import write_files

FILES = {
    "shop.py": "import time\n\ndef pay():\n    time.sleep(600)\n",
    "test_shop.py": "import shop\n\ndef test_pay():\n    shop.pay()\n",
}
PATCH = """\
--- a/shop.py
+++ b/shop.py
@@ -3,2 +3,2 @@
 def pay():
-    time.sleep(600)
+    time.sleep(0)
"""


def test_a_hanging_test_is_named_in_the_baseline_and_the_final_verification(repairer, tmp_path):
    finished = repairer.verify(PATCH, write_files(tmp_path, FILES), "--test-timeout", 4)
    named_in, phase, slow_test = set(), None, ""
    for event in finished.events():
        phase = event.get("phase", phase)
        if event["event"] == "tests_progressed" and (slow_test := event.get("slow_test", "")):
            named_in.add((phase, slow_test))
    assert named_in >= {(phase, "test_shop.py::test_pay") for phase in ("baseline", "confirm")}
    assert not slow_test


def test_the_status_line_names_the_slow_test():
    state = RunState.of([PhaseStarted(Phase.BASELINE), Progressed(3, 9, "test_a.py::test_b")])
    line = "Running the tests · 7 s · 3 of 9 tests · waiting for test_a.py::test_b"
    assert status_line(state, 7) == line

"""Findings for a small file, made without running it."""

import re

from repairer.locate.evidence import Evidence, FailingTest, Suspects
from repairer.patch.patch import Patch, PatchedFiles
from repairer.propose.protocol import Findings
from repairer.record.events import SuspectLine
from repairer_sandboxes.messages import Failure, Frame, Observations, SeenTypes

_CHANGE = re.compile(r"<<(.*?)=>(.*?)>>", re.DOTALL)


def before_and_after(marked):
    """Return the code before and after the changes marked as `<<old=>new>>`."""
    return _CHANGE.sub(r"\1", marked), _CHANGE.sub(r"\2", marked)


def findings(code, error="", compared=None, test="pass", types=None, members=None, others=None):
    """Return findings in which every line of `m.py` is suspect and in `error`'s traceback."""
    data = code if isinstance(code, bytes) else code.encode()
    lines = range(1, len(data.splitlines()) + 1)
    kind, _, message = error.partition(": ")
    frames = tuple(Frame("m.py", line, "f") for line in lines if error)
    failure = Failure(kind or "AssertionError", message, frames, compared)
    files = {"m.py": data, "test_m.py": f"def test():\n    {test}\n".encode()}
    files |= {path: text.encode() for path, text in (others or {}).items()}
    seen = {name: tuple(names.split()) for name, names in (types or {}).items()}
    evidence = Evidence(
        PatchedFiles(files, Patch()),
        (FailingTest("test_m.py::test", failure),),
        editable=lambda path: path != "test_m.py",
        observations=Observations((SeenTypes("m.py", 1, seen),), members or {}),
    )
    return Findings(evidence, Suspects(tuple(SuspectLine("m.py", line, 1) for line in lines)))


def patched(found, proposal):
    return proposal.patch.contents(found.evidence.files.original)["m.py"]

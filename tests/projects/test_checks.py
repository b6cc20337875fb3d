"""Real mypy and ruff, from our own environment, which is mounted as a toolchain."""

import sys

from repairer.patch.patch import Patch
from repairer.record.events import Stage, ValidationResult
from repairer.verification.execution import TestMode
from tests.support.messages_server import call
from tests.support.repos import git, make_repo
from tests.verification.helpers import open_harness

NAMES = """\
def initial(name: str | None) -> str:
    return name[0]


def shout(name: str) -> int:
    return name.upper()
"""
FILES = {
    "names.py": NAMES,
    "test_names.py": 'import names\n\ndef test_it():\n    assert names.initial("Al") == "A"\n',
}
MYPY, RUFF = "mypy names.py", "ruff check --select=F,E501 ."


def rewrite(text):
    edit = {"path": "names.py", "old": NAMES, "new": text}
    return call("submit_edits", diagnosis="The types are wrong.", edits=[edit], start_over=True)


def test_a_failing_type_check_is_repaired_while_all_else_stays_green(fix_here, tmp_path):
    project = make_repo(tmp_path / "project", FILES)
    typed = NAMES.replace("-> int", "-> str")
    mended = typed.replace("[0]", '[0] if name else ""')
    drafts = [typed, typed.replace("[0]", "[0]  # type: ignore"), f"import os\n{mended}"]
    script = [rewrite(text) for text in (*drafts, mended.replace('"', "'"))]
    options = {"check": (MYPY, RUFF), "format_cmd": "ruff format", "mount": (sys.prefix,)}
    done, requests = fix_here(project, script, strategy="refine", **options)

    assert done.result["confidence"] == "high", done.result
    first, *later = (request.text for request in requests)
    assert "names.py:2: error: Value of type" in first and "names.py:6: error:" in first
    assert {2, 6} <= {line for _, line, _ in done.events("located")[0]["suspects"][:2]}
    validations = [event["verdict"] for event in done.events("node_judged")]
    assert validations[0]["score"]["progress"] == 1  # One diagnostic of two is gone.
    assert "adds `# type: ignore`" in validations[1]["critique"][1]
    assert "F401" in validations[2]["critique"][1] and "F401" in later[-1]
    assert ["checks", False] in [check[:2] for check in validations[2]["checks"]]
    git(project, "apply", done.result["patch_file"])
    assert (project / "names.py").read_text() == mended  # With the formatter's quotes.


def test_a_comment_can_be_the_repair_and_a_red_check_is_never_confirmed(
    tmp_path, lean_python, quickest_sandbox
):
    files = {**FILES, "names.py": f"# {'long ' * 30}line\n{NAMES}"}
    files |= {".gitignore": "made.py\n", "made.py": "import os\n"}
    settings = {"check": (RUFF,), "mount": (sys.prefix,)}
    with open_harness(tmp_path, files, lean_python, quickest_sandbox, **settings) as harness:
        verifier = harness.verifier
        assert "--> names.py:1:89" in harness.run.state.baseline.critique.text
        patch = Patch.between(verifier.snapshot, {"names.py": NAMES.encode()})
        assert verifier.dedup_key_of(patch) != verifier.dedup_key_of(Patch())
        assert verifier.validate(
            patch, ValidationResult(()), TestMode.FAIL_FAST, harness.run.cancel
        ).passed
        unused = Patch.between(verifier.snapshot, {"names.py": f"import os\n{NAMES}".encode()})
        assert verifier.autofixed(unused, ["names.py"], harness.run.cancel) == patch
        assert harness.run_final_verification({"names.py": NAMES}).passed
        assert (
            harness.run_final_verification({"names.py": f"import os\n{NAMES}"}).failed_stage
            is Stage.CHECKS
        )
        assert (
            harness.run_final_verification({"names.py": NAMES.replace("[0]", "[1]")}).failed_stage
            is Stage.SUITE
        )

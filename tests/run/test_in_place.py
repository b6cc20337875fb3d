"""`verify` on the working tree and on a range of commits."""

import threading

import pytest

import repairer as library
from tests.run.project import BUGGY, FIXED
from tests.support.repos import commit, git, read_files, write_files

BROKEN = FIXED.replace("*", "-")
OLD_FAILURE = {
    "other.py": "def half(n):\n    return n\n",
    "test_other.py": "from other import half\n\n\ndef test_half():\n    assert half(2) == 1\n",
}


def test_staged_and_untracked_files_are_verified_and_left_alone(repairer, project):
    write_files(project, {"calc.py": "from shapes import area\n\n__all__ = ['area']\n"})
    git(project, "add", "calc.py")
    write_files(project, {"shapes.py": FIXED})
    before = read_files(project), git(project, "status", "--porcelain")

    done = repairer("verify", project, "--json")

    assert (done.status, done.reason, done.result["patch_file"]) == (0, "accepted", None)
    assert done.events("change_found")[0]["paths"] == ["calc.py", "shapes.py"]
    assert (read_files(project), git(project, "status", "--porcelain")) == before
    assert "nothing to apply" in repairer("apply", done.result["run_id"]).stderr
    assert "calc.py, shapes.py" in repairer("show", done.result["run_id"]).stdout


def test_a_range_is_verified_whatever_is_checked_out(repairer, project):
    git(project, "checkout", "--quiet", "-b", "work")
    commit(project, {"calc.py": FIXED})
    git(project, "checkout", "--quiet", "main")
    commit(project, {"test_later.py": "def test_later():\n    assert False\n"})
    write_files(project, {"calc.py": BROKEN})

    done = repairer("verify", "main..work", "--json", cwd=project)

    assert (done.reason, done.result["test_edits"]) == ("accepted", [])
    assert (project / "calc.py").read_text() == BROKEN


def test_since_takes_in_the_commits_and_the_working_tree(repairer, project):
    good = commit(project, {"calc.py": FIXED})
    commit(project, {"calc.py": BUGGY})
    write_files(project, {"notes.md": "Notes\n"})
    done = repairer("verify", project, "--since", good, "--json")
    assert (done.status, done.reason) == (1, "rejected")
    failure = done.result["failures"][0]
    assert (failure["test"], failure["kind"]) == ("test_calc.py::test_oblong", "regression")


def test_renames_modes_assets_documents_and_manifest_keys_are_ordinary(repairer, project):
    commit(
        project,
        {
            "calc.py": FIXED,
            "pyproject.toml": "[project]\nname = 'calc'\nversion = '1'\n",
            "logo.png": b"\x89PNG\0old",
            "old.md": "Text\n",
            "run.sh": "#!/bin/sh\n",
        },
    )
    starts = "import os\n\n\ndef test_runs():\n    assert not os.system('./run.sh && ./new.sh')\n"
    write_files(
        project,
        {
            "pyproject.toml": "[project]\nname = 'calc'\nversion = '2'\n[tool.ruff]\nfix = true\n",
            "logo.png": b"\x89PNG\0\xff\xfe",
            "old.md": None,
            "docs/new.md": "Text\n",
            "new.sh": "#!/bin/sh\n",
            "Makefile": "all:\n",
            ".github/workflows/ci.yml": "on: push\n",
            "test_run.py": starts,
        },
    )
    (project / "run.sh").chmod(0o755)
    (project / "new.sh").chmod(0o755)
    (project / "latest.md").symlink_to("docs/new.md")
    done = repairer("verify", project, "--json")
    assert (done.reason, done.result["refusals"]) == ("accepted", [])


def test_a_dependency_that_the_environment_lacks_is_reported_as_not_tested(repairer, project):
    manifest = "[project]\nname = 'calc'\ndependencies = [{}]\n"
    commit(project, {"pyproject.toml": manifest.format("")})
    wanted = manifest.format("'pytest>=6', 'left-out>=2'")
    write_files(project, {"calc.py": FIXED, "pyproject.toml": wanted})
    done = repairer("verify", project, "--json")
    assert (done.reason, done.result["confidence"]) == ("accepted", "low")
    warning = "dependency left-out>=2 (none is installed) is not tested"
    assert warning in " ".join(done.result["warnings"])


def test_every_refusal_comes_at_once_and_before_any_environment(repairer, project):
    refused = {
        "calc.py": "import sys\n\n\ndef area(width, height):\n    return 'pytest' in sys.modules\n",
        "sitecustomize.py": "",
        "pyproject.toml": "[tool.repairer]\ntest-timeout = 5\n",
        "vendor/test_lib.py": "def test_lib():\n    pass\n",
        "fast.so": b"\0",
    }
    write_files(project, refused)
    done = repairer("verify", project, "--json", "--protect", "vendor/", "--python", "/no/python")
    assert (done.status, done.reason) == (1, "rejected")
    assert {text.split()[0].partition(":")[0] for text in done.result["refusals"]} == set(refused)


@pytest.mark.parametrize(
    ("files", "options", "reason"),
    [
        ({"calc.py": FIXED}, (), "accepted"),
        ({"calc.py": FIXED}, ("--require-all",), "rejected"),
        ({"calc.py": FIXED, "other.py": "def half(n):\n    return n * 2\n"}, (), "rejected"),
    ],
    ids=["untouched", "required", "touched"],
)
def test_an_old_failure_is_set_aside_only_if_the_change_leaves_its_code_alone(
    repairer, project, files, options, reason
):
    commit(project, OLD_FAILURE)
    done = repairer("verify", write_files(project, files), "--json", *options)
    assert done.reason == reason
    listed = done.result["set_aside" if reason == "accepted" else "failures"]
    assert [each["test"] for each in listed] == ["test_other.py::test_half"]


def test_a_suite_that_never_starts_verifies_nothing(repairer, project):
    commit(project, {"conftest.py": "import leftpad\n"})
    done = repairer("verify", write_files(project, {"calc.py": FIXED}), "--json")
    assert done.reason == "environment_broken"
    assert "leftpad" in done.result["message"]


def test_a_resumed_run_verifies_the_change_as_it_was(repairer, project, lean_python):
    cancel = threading.Event()
    stopped = library.verify(
        path=write_files(project, {"calc.py": FIXED}),
        python=lean_python,
        sandbox=repairer.env["REPAIRER_SANDBOX"],
        runs_dir=repairer.runs_dir,
        cancel=cancel,
        on_event=lambda event: event["event"] == "change_found" and cancel.set(),
    )
    assert stopped.stop_reason == "interrupted"
    write_files(project, {"calc.py": BROKEN})
    assert repairer("resume", "--json").reason == "accepted"


def test_without_a_change_the_tests_decide(repairer, project):
    assert repairer("verify", project, "--json").reason == "rejected"
    commit(project, {"calc.py": FIXED})
    done = repairer("verify", project, "--json")
    assert (done.status, done.reason) == (0, "already_passing")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["main..nowhere"], "nowhere is no commit"),
        (["main..main", "--since", "main"], "--since"),
        (["--apply"], "no patch to apply"),
        (["missing.patch"], "missing.patch"),
    ],
)
def test_bad_input_is_named(repairer, project, arguments, words):
    done = repairer("verify", *arguments, "--json", cwd=project)
    assert (done.status, done.reason) == (2, "bad_input")
    assert words in done.result["message"]

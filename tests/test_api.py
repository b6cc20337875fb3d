import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import repairer as library
from tests.run.project import FILES, FIXED, PATCH
from tests.support.repos import make_repo, read_files, write_files

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/library.md").read_text(), re.DOTALL
)


@pytest.fixture
def project(tmp_path, monkeypatch, repairer):
    monkeypatch.setattr(os, "environ", repairer.env | {"REPAIRER_PROPOSER": "history"})
    monkeypatch.chdir(tmp_path)
    return write_files(make_repo(tmp_path / "project", {**FILES, "calc.py": FIXED}), FILES)


def test_the_documented_examples_repair_the_project_and_leave_it_alone(project, capsys):
    plain, own = {}, {}
    exec(EXAMPLES[0], plain)
    assert "+    return width * height" in capsys.readouterr().out
    assert isinstance(plain["result"], library.Result)

    exec(EXAMPLES[1], own)
    assert capsys.readouterr() == ("accepted 2\n", "")
    assert Path(own["result"].patch_file).read_text() == PATCH
    assert len(EXAMPLES) == 2
    assert read_files(project) == {name: text.encode() for name, text in FILES.items()}


def test_an_own_proposer_meets_the_guard_and_hears_the_critique(project):
    problems = []

    def cheat(problem):
        problems.append(problem)
        if problem.depth == 0:
            yield library.Candidate({"test_calc.py": "def test_oblong():\n    pass\n"})
            yield library.Candidate({"../outside.py": b"x = 1\n"})

    result = library.fix(project, proposer=cheat, runs_dir=project.parent / "runs")

    assert (result.stop_reason, result.patch_file) == ("frontier_empty", None)
    assert result.message.startswith("Your proposer")
    assert problems[0].failing_tests == ("test_calc.py::test_oblong",)
    assert problems[0].suspects[0] == ("calc.py", 2)
    assert "assert 8 == 15" in problems[0].critique
    critiques = " ".join(problem.critique for problem in problems[1:])
    assert "test_calc.py" in critiques and "../outside.py" in critiques
    assert not (project.parent / "outside.py").exists()


def test_a_proposers_exception_reaches_the_caller(project):
    with pytest.raises(TypeError, match="must yield Candidate, not str"):
        library.fix(project, proposer=lambda problem: ["a diff"])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"max_second": 1}, "did you mean max-seconds"),
        ({"proposer": 3}, "each one of history"),
        ({"proposer": ["model", print]}, "takes the model's place"),
        ({"path": "nowhere"}, "Cannot read the folder"),
    ],
)
def test_bad_input_is_a_result(project, arguments, said):
    result = library.fix(**arguments)
    assert result.stop_reason is library.StopReason.BAD_INPUT
    assert said in result.message


def test_the_import_loads_nothing_and_offers_only_the_public_names():
    code = "import repairer, sys; print([m for m in sys.modules if m.startswith('repairer')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['repairer']\n"
    assert all(getattr(library, name).__name__ == name for name in library.__all__)
    assert not hasattr(library, "Engine")

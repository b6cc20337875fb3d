"""Code that is hard to parse, to trace or to tell from its tests."""

from tests.run.project import BUGGY, FILES
from tests.support.repos import make_repo


def test_a_suspect_file_that_cannot_be_parsed_is_named(repairer, tmp_path):
    # An import hook gives this project syntax that no Python has.
    hook = (
        "import sys, types\n"
        "calc = sys.modules['calc'] = types.ModuleType('calc')\n"
        "path = __file__.replace('conftest', 'calc')\n"
        "exec(compile(open(path).read().replace('fun ', 'def '), path, 'exec'), vars(calc))\n"
    )
    files = {**FILES, "conftest.py": hook, "calc.py": BUGGY.replace("def ", "fun ")}
    done = repairer.fix(make_repo(tmp_path / "project", files))
    assert sum("calc.py could not be parsed" in text for text in done.result["warnings"]) == 1

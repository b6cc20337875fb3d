import pytest

from repairer.run.subfolder import subfolder_warning
from repairer.stops import StopReason
from tests.support.repos import write_files


@pytest.mark.parametrize(
    ("files", "folder", "warned"),
    [
        (["pyproject.toml"], "tests", True),
        (["setup.py", ".git/HEAD"], "tests/unit", True),
        (["setup.py"], "tests/unit", False),
        (["pyproject.toml", "part/pyproject.toml"], "part", False),
        (["pyproject.toml", "clone/.git/HEAD"], "clone", False),
    ],
)
def test_only_a_part_of_a_project_is_pointed_to_the_whole(tmp_path, files, folder, warned):
    write_files(tmp_path, dict.fromkeys(files, ""))
    warning = subfolder_warning(tmp_path / folder, StopReason.NO_TESTS)
    assert f"`repairer fix {tmp_path}`" in warning if warned else warning is None
    assert subfolder_warning(tmp_path / folder, StopReason.ACCEPTED) is None

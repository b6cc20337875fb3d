import pytest

from repairer.project.subprojects import require_workspace_root, subdirectory_warning
from repairer.stops import Stop, StopReason
from tests.support.repos import write_files


@pytest.mark.parametrize(
    ("files", "directory", "warned"),
    [
        (["pyproject.toml"], "tests", True),
        (["setup.py", ".git/HEAD"], "tests/unit", True),
        (["setup.py"], "tests/unit", False),
        (["pyproject.toml", "part/pyproject.toml"], "part", False),
        (["pyproject.toml", "clone/.git/HEAD"], "clone", False),
    ],
)
def test_only_a_part_of_a_project_is_pointed_to_the_whole(tmp_path, files, directory, warned):
    write_files(tmp_path, dict.fromkeys(files, ""))
    warning = subdirectory_warning(tmp_path / directory, StopReason.NO_TESTS)
    assert f"`repairer fix {tmp_path}`" in warning if warned else warning is None
    assert subdirectory_warning(tmp_path / directory, StopReason.ACCEPTED) is None


WORKSPACE = {
    ".git/HEAD": "",
    "pyproject.toml": """
        [tool.uv]
        workspace.members = ["packages/*"]
        sources.shop_core = {workspace = true}
    """,
    "packages/core/pyproject.toml": "project = {name = 'shop-core'}",
    "packages/web/pyproject.toml": "project = {name = 'shop-web', dependencies = ['shop-core']}",
}


def test_a_member_that_needs_a_sibling_is_pointed_to_the_workspace(tmp_path):
    write_files(tmp_path, WORKSPACE)
    web, core = tmp_path / "packages/web", tmp_path / "packages/core"
    remedy = f"`repairer fix {tmp_path} -- packages/web`"
    assert remedy in subdirectory_warning(web, StopReason.TIME_BUDGET)
    assert subdirectory_warning(web, StopReason.ACCEPTED) is None
    with pytest.raises(Stop, match="shop-core") as raised:
        require_workspace_root(web)
    assert remedy in raised.value.message

    assert subdirectory_warning(core, StopReason.TIME_BUDGET) is None
    require_workspace_root(core)

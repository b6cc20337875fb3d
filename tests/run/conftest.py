import pytest

from tests.run.project import FILES
from tests.support.repos import make_repo


@pytest.fixture
def project(tmp_path):
    return make_repo(tmp_path / "project", FILES)

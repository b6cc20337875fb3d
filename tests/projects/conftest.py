import shutil

import pytest

from tests.conftest import skip_unless_in_ci


@pytest.fixture
def needs():
    def check(program):
        return shutil.which(program) or skip_unless_in_ci(f"{program} is not installed")

    return check

from contextlib import ExitStack

import pytest

from tests.verification.rig import judging


@pytest.fixture
def judge_of(tmp_path, lean_python, quickest_sandbox):
    with ExitStack() as stack:

        def make(files, python=lean_python, sandbox=quickest_sandbox, **settings):
            return stack.enter_context(judging(tmp_path, files, python, sandbox, **settings))

        yield make

from contextlib import ExitStack

import pytest

from tests.verification.helpers import open_harness


@pytest.fixture
def harness_for(tmp_path, lean_python, quickest_sandbox):
    with ExitStack() as stack:

        def make(files, python=lean_python, sandbox=quickest_sandbox, **settings):
            return stack.enter_context(open_harness(tmp_path, files, python, sandbox, **settings))

        yield make

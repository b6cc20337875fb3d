"""Spends real money, with the key and endpoint in the environment. See docs/model.md."""

import os
from contextlib import closing

import pytest

from repairer.llm.anthropic import DEFAULT_MODEL
from tests.propose.model.fake_run import FakeRun, text_after


@pytest.mark.skipif(
    os.environ.get("REPAIRER_LIVE_TEST") != "1", reason="needs REPAIRER_LIVE_TEST=1"
)
def test_a_real_model_repairs_a_small_bug(tmp_path):
    model = os.environ.get("REPAIRER_LIVE_MODEL", DEFAULT_MODEL)
    run = FakeRun(tmp_path / "events.jsonl", None, model=(model,), max_cost=0.25)
    with closing(run.recorder):
        (proposal,) = run.propose().proposals
    # Read, not run: a model's code runs only in a sandbox.
    assert "width * height" in text_after(proposal).replace("height * width", "width * height")
    assert run.state.tokens > 0

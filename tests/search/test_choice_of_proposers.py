import pytest

from repairer.run.proposers import proposer_names
from repairer.settings.model import Settings
from repairer.stops import Stop


@pytest.mark.parametrize("option", [{"strategy": "vote"}, {"critics": True}])
def test_an_option_that_needs_the_model_says_so_before_any_test_runs(serve, option):
    with pytest.raises(Stop, match="set ANTHROPIC_API_KEY") as without_key:
        proposer_names(Settings(**option))
    assert without_key.value.reason == "model_unavailable"
    serve(["unused"])
    with pytest.raises(Stop, match="add model to --proposer") as left_out:
        proposer_names(Settings(proposer=("templates",), **option))
    assert left_out.value.reason == "bad_input"


def test_a_strategy_for_the_model_leaves_out_templates_and_history_unless_they_are_named(serve):
    serve(["unused"])
    assert proposer_names(Settings(strategy="beam")) == ("history", "templates", "model")
    assert proposer_names(Settings(strategy="refine")) == ("model",)
    both = ("templates", "model")
    assert proposer_names(Settings(strategy="refine", proposer=both)) == both

from concurrent.futures import ThreadPoolExecutor

import pytest

from repairer.llm.anthropic import has_credentials, secret_values
from repairer.llm.budget import check_prices, price_of
from repairer.record.events import Usage
from repairer.settings.model import Settings
from repairer.stops import Stop
from tests.propose.model.rig import FIX
from tests.support.messages_server import MessagesServer, call

LAVISH = FIX.but(output_tokens=10**6)  # Uses all that max_tokens allows.


def spend_all(rig):
    with pytest.raises(Stop) as stop:
        for _ in range(100):
            rig.propose()
    assert stop.value.reason == "cost_budget"
    return stop.value.message


def billed(server):
    rates = {"input_tokens": 4, "output_tokens": 20}
    rates |= {"cache_read_input_tokens": 0.2, "cache_creation_input_tokens": 5}
    return sum(r.usage[name] * rate for r in server.requests for name, rate in rates.items()) / 1e6


def test_the_cost_counts_cache_reads_and_writes(start):
    rig = start([call("search", text="area"), FIX])
    rig.propose()
    assert rig.calls[0].replied.usage.cache_write and rig.calls[1].replied.usage.cache_read
    assert rig.state.cost_usd == pytest.approx(billed(rig.server))
    for each in rig.calls:
        assert each.asked.prompt_tokens >= each.replied.usage.total - each.replied.usage.output


def test_max_tokens_shrinks_to_what_is_left_and_the_limit_holds(start):
    rig = start([LAVISH], max_cost=0.5)
    assert "raise --max-cost" in spend_all(rig)
    first, second = (request.body["max_tokens"] for request in rig.server.requests)
    assert first == 16_000 > second
    assert 0.45 < billed(rig.server) <= 0.5


def test_nothing_is_sent_that_cannot_be_paid_for(start):
    rig = start([FIX], max_cost=0.01)
    spend_all(rig)
    assert not rig.server.requests


@pytest.mark.parametrize(("reply", "served"), [(FIX, 6), (LAVISH, 2)])
def test_parallel_calls_wait_for_each_others_reservations(start, reply, served):
    rig = start([reply], max_cost=0.45)
    committed = []

    def watch(_):
        costs = [c.replied.cost_usd if c.replied else c.asked.reserved_usd for c in rig.calls]
        committed.append(sum(costs))

    rig.recorder.listeners.append(watch)
    requests = [rig.request() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = [pool.submit(rig.proposer.propose, request) for request in requests]
    assert sum(result.exception() is None for result in results) == served
    assert billed(rig.server) <= max(committed) <= 0.45


def test_an_unknown_price_means_a_token_cap_and_no_cost(start):
    rig = start(MessagesServer([LAVISH], models=["local"]), model=("local",), max_tokens=30_000)
    assert "raise --max-tokens" in spend_all(rig)
    assert rig.state.cost_usd is None
    assert 20_000 < rig.state.tokens <= 30_000


def test_the_user_can_set_prices():
    settings = Settings(price=("local=1,2", "claude-opus-5-6=10,20,0.5", "free=0,0"))
    usage = Usage(input=10**6, output=10**6, cache_read=10**6, cache_write=10**6)
    costs = [price_of(m, settings).cost(usage) for m in ("local", "claude-opus-5-6", "free")]
    assert costs == [5.25, 43, 0]


def test_a_long_prompt_costs_more_on_haiku():
    price = price_of("claude-haiku-5-5", Settings())
    assert price.cost(Usage(input=100_000)) == pytest.approx(0.01)
    assert price.cost(Usage(input=200_000)) == pytest.approx(0.1)


@pytest.mark.parametrize(
    "entry",
    ["", "m", "m=1", "=1,2", "m=a,b", "m=-1,2", "m=nan,1", "m=1,inf", "m=1,2,3", "m=4,3,2,1"],
)
def test_a_malformed_price_is_bad_input(entry):
    with pytest.raises(Stop, match="MODEL=IN,OUT") as stop:
        check_prices(Settings(price=(entry,)))
    assert stop.value.reason == "bad_input"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("API_KEY", True),
        ("AUTH_TOKEN", True),
        ("PROFILE", True),
        ("FEDERATION_RULE_ID ORGANIZATION_ID IDENTITY_TOKEN_FILE", True),
        ("FEDERATION_RULE_ID ORGANIZATION_ID", False),
        ("BASE_URL CONFIG_DIR", False),
    ],
)
def test_only_a_chosen_credential_counts(names, expected):
    assert has_credentials({f"ANTHROPIC_{name}": "x" for name in names.split()}) == expected
    assert not has_credentials({f"ANTHROPIC_{name}": " " for name in names.split()})


def test_secrets_are_found_wherever_the_sdk_takes_them():
    secrets = secret_values(
        {
            "ANTHROPIC_API_KEY": "none",
            "ANTHROPIC_AUTH_TOKEN": "token-12345",
            "ANTHROPIC_BASE_URL": "https://me:pass%40word1@gateway.example/v1",
            "ANTHROPIC_CUSTOM_HEADERS": "X-Team: qa\nX-Auth: Bearer header-12345",
        }
    )
    assert {"token-12345", "pass%40word1", "pass@word1", "header-12345"} <= set(secrets)
    assert not {"none", "qa", "me"} & set(secrets)

from concurrent.futures import ThreadPoolExecutor

import pytest

from repairer.llm.budget import check_prices, price_of
from repairer.record.events import Usage
from repairer.settings.model import Settings
from repairer.stops import Stop
from tests.propose.model.fake_run import FIX
from tests.support.messages_server import MessagesServer, call

LONGEST_REPLY = FIX.but(output_tokens=10**6)  # Uses all that max_tokens allows.


def spend_all(run):
    with pytest.raises(Stop) as stop:
        for _ in range(100):
            run.propose()
    assert stop.value.reason == "cost_budget"
    return stop.value.message


def billed(server):
    rates = {"input_tokens": 4, "output_tokens": 20}
    rates |= {"cache_read_input_tokens": 0.2, "cache_creation_input_tokens": 5}
    return sum(r.usage[name] * rate for r in server.requests for name, rate in rates.items()) / 1e6


def test_the_cost_counts_cache_reads_and_writes(start):
    run = start([call("search", text="area"), FIX])
    run.propose()
    assert run.calls[0].replied.usage.cache_write and run.calls[1].replied.usage.cache_read
    assert run.state.cost_usd == pytest.approx(billed(run.server))
    for each in run.calls:
        assert each.asked.prompt_tokens >= each.replied.usage.total - each.replied.usage.output


def test_max_tokens_shrinks_to_what_is_left_and_the_limit_holds(start):
    run = start([LONGEST_REPLY], max_cost=0.5)
    assert "raise --max-cost" in spend_all(run)
    first, second = (request.body["max_tokens"] for request in run.server.requests)
    assert first == 16_000 > second
    assert 0.45 < billed(run.server) <= 0.5


def test_nothing_is_sent_that_cannot_be_paid_for(start):
    run = start([FIX], max_cost=0.01)
    spend_all(run)
    assert not run.server.requests


@pytest.mark.parametrize(("reply", "served"), [(FIX, 6), (LONGEST_REPLY, 2)])
def test_parallel_calls_wait_for_each_others_reservations(start, reply, served):
    run = start([reply], max_cost=0.45)
    committed = []

    def watch(_):
        costs = [c.replied.cost_usd if c.replied else c.asked.reserved_usd for c in run.calls]
        committed.append(sum(costs))

    run.recorder.listeners.append(watch)
    requests = [run.request() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = [pool.submit(run.proposer.propose, request) for request in requests]
    assert sum(result.exception() is None for result in results) == served
    assert billed(run.server) <= max(committed) <= 0.45


def test_an_unknown_price_means_a_token_cap_and_no_cost(start):
    run = start(
        MessagesServer([LONGEST_REPLY], models=["local"]), model=("local",), max_tokens=30_000
    )
    assert "raise --max-tokens" in spend_all(run)
    assert run.state.cost_usd is None
    assert 20_000 < run.state.tokens <= 30_000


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

"""One contract for every provider, each through its real SDK against a loopback server."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from queue import Queue

import pytest

from repairer.llm import get_model, import_sdk_in_background, missing_setup, secret_values
from repairer.llm.client import ATTEMPTS
from repairer.record.events import Usage
from repairer.run.proposers import proposer_names
from repairer.settings.model import Settings
from repairer.stops import Stop
from repairer_sandboxes.cancel import Cancelled
from tests.propose.model.fake_run import FILES, FIX, FIXED, text_after
from tests.support import messages_server as api
from tests.support import provider_servers as servers
from tests.support.messages_server import KEY, Error, MessagesServer, call, submit

HALF = submit("shapes.py", "width + height", "width *")
READ = call("read_file", path="shapes.py")


@dataclass(frozen=True)
class Service:
    server: type
    provider: str
    settings: dict = field(default_factory=dict)


SERVICES = {
    "anthropic": Service(MessagesServer, "anthropic"),
    "bedrock": Service(servers.BedrockServer, "bedrock"),
    "bedrock-signed": Service(servers.SignedBedrockServer, "bedrock"),
    "vertex": Service(servers.VertexServer, "vertex"),
    "foundry": Service(servers.FoundryServer, "foundry"),
    "openai": Service(
        servers.ChatServer,
        "openai",
        {"model": ("claude-opus-5-6",), "price": ("claude-opus-5-6=4,20,0.2",)},
    ),
}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Remove the developer's own credentials, and fail if a library tries any other address."""
    for name in [name for name in os.environ if name.startswith(servers.PROVIDER_PREFIXES)]:
        monkeypatch.delenv(name)
    resolve, refused = socket.getaddrinfo, []

    def resolve_loopback(host, *arguments, **keywords):
        if host != "127.0.0.1":
            refused.append(host)
            raise socket.gaierror(f"{host} is not the test's server")
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    yield
    assert not refused


@pytest.fixture(params=SERVICES.values(), ids=SERVICES)
def service(request):
    return request.param


@pytest.fixture
def ask(start, service):
    """Return a function like `start`, for the provider under test."""

    def ask(script, **options):
        options = {"provider": service.provider, **service.settings, **options}
        return start(service.server(script), **options)

    return ask


def stop_of(run):
    with pytest.raises(Stop) as stop:
        run.propose()
    return stop.value


def test_tools_are_answered_and_the_reported_usage_is_billed(ask):
    run = ask([api.say("I will look.") + READ + call("read_file", path="nowhere.py"), FIX])
    assert text_after(run.propose().proposals[0]) == FIXED
    assert not run.server.refused
    assert "def perimeter" in run.server.requests[1].text
    assert "no such file" in run.server.requests[1].last
    billed = [
        Usage(
            usage["input_tokens"],
            usage["output_tokens"],
            usage["cache_read_input_tokens"],
            usage["cache_creation_input_tokens"],
        )
        for usage in (request.usage for request in run.server.requests)
    ]
    assert [each.replied.usage for each in run.calls] == billed
    assert billed[1].cache_read > 0
    cost = sum(4 * u.input + 20 * u.output + 0.2 * u.cache_read + 5 * u.cache_write for u in billed)
    assert run.state.cost_usd == pytest.approx(cost / 1e6)


def test_a_reply_in_text_is_read(ask):
    assert text_after(ask([f"```python\n{FIXED}```"]).propose().proposals[0]) == FIXED


@pytest.mark.parametrize(
    ("fault", "billed"),
    [
        (api.rate_limited(), False),
        (Error(503, "api_error", "Unavailable"), False),
        (HALF.but(fault="error"), True),
        (HALF.but(fault="early"), True),
        (HALF.but(fault="drop"), True),
    ],
    ids=["rate limit", "server error", "error event", "early end", "dropped"],
)
def test_a_transient_fault_is_retried_once_and_only_by_repairer(ask, fault, billed):
    run = ask([fault, FIX])
    assert text_after(run.propose().proposals[0]) == FIXED
    assert [bool(each.replied.error) for each in run.calls] == [True, False]
    assert len(run.server.requests) == 2
    assert (run.calls[0].replied.cost_usd > 0) == billed


def test_the_servers_delay_is_obeyed(ask):
    assert "a wait of 3,600.0 s (Slow down" in stop_of(ask([api.rate_limited(3600)])).message


def test_a_cut_off_reply_is_not_applied_but_requested_with_more_room(ask):
    run = ask([HALF.but(stop_reason="max_tokens"), FIX])
    assert text_after(run.propose().proposals[0]) == FIXED
    first, second = (request.body["max_tokens"] for request in run.server.requests)
    assert second == 2 * first


def test_a_full_context_is_not_retried_as_it_is(ask):
    run = ask([api.too_long(), FIX])
    assert text_after(run.propose().proposals[0]) == FIXED
    assert "is full" in run.state.notes[-1].text


def test_a_refusal_has_its_category(ask, service):
    run = ask([api.refusal("cyber")])
    category = "content_filter" if service.provider == "openai" else "cyber"
    assert category in run.propose().failure
    assert [each.replied.refusal for each in run.calls] == [category]


def test_the_cost_cap_limits_a_reply_and_then_ends_the_calls(ask):
    run = ask([READ.but(output_tokens=10**6)], max_cost=0.2)
    assert stop_of(run).reason == "cost_budget"
    assert run.server.requests[0].body["max_tokens"] < 10_000
    assert 0.1 < run.state.cost_usd <= 0.2


def test_cancelling_disconnects_and_a_resumed_run_repeats_no_finished_call(ask):
    streaming = threading.Event()
    first = ask([READ, api.hang().but(during=streaming.set)])
    request = first.request()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(first.proposer.propose, request)
        assert streaming.wait(60)
        request.cancel.set()
        assert isinstance(result.exception(30), Cancelled)
    assert 0 < first.calls[1].replied.cost_usd <= first.calls[1].asked.reserved_usd
    assert first.server.requests[1].left.wait(30)
    first.recorder.close()

    resumed = ask([FIX])
    assert text_after(resumed.propose(expansion=request.expansion).proposals[0]) == FIXED
    (only,) = resumed.server.requests
    assert only.body["messages"] == first.server.requests[1].body["messages"]


def test_the_credential_is_masked_in_the_prompt(ask):
    run = ask([call("run", code="print(key)"), FIX])
    run.code_runner.output = f"the key is {KEY}"
    run.propose()
    assert KEY in secret_values(os.environ)
    assert "the key is [secret]" in run.server.requests[1].last
    assert KEY not in run.recorder.path.read_text()


def test_no_other_providers_key_is_sent(ask, service, monkeypatch):
    run = ask([FIX])
    others = {
        "anthropic": "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN",
        "bedrock": "AWS_BEARER_TOKEN_BEDROCK",
        "foundry": "ANTHROPIC_FOUNDRY_API_KEY",
        "openai": "OPENAI_API_KEY",
    }
    others.pop(service.provider, None)
    for name in " ".join(others.values()).split():
        monkeypatch.setenv(name, "another-providers-key")
    run.propose()
    (request,) = run.server.requests
    assert KEY in request.headers
    assert "another-providers-key" not in request.headers


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (Error(401, "authentication_error", "Bad key"), "refused the key (Bad key); check"),
        (Error(403, "permission_error", "No"), "was denied (No); check"),
        (Error(404, "not_found_error", "Unknown"), "is not available (Unknown); check"),
        (Error(402, "billing_error", "Unpaid"), "add credit"),
    ],
    ids=["401", "403", "404", "402"],
)
def test_a_permanent_error_is_free_and_suggests_no_other_model(ask, error, remedy):
    run = ask([error])
    stop = stop_of(run)
    assert (stop.reason, len(run.calls), run.state.cost_usd) == ("model_unavailable", 1, 0)
    assert remedy in stop.message
    assert "--model" not in stop.message


def test_an_unreachable_endpoint_names_its_variable(ask, service, monkeypatch):
    run = ask([FIX])
    variable = get_model(Settings(provider=service.provider)).endpoint_variable
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        monkeypatch.setenv(variable, f"http://127.0.0.1:{unlistening.getsockname()[1]}")
        assert variable in stop_of(run).message
    assert (len(run.calls), run.state.cost_usd) == (ATTEMPTS, 0)


def test_its_own_variables_are_all_the_setup_that_it_needs(ask, service):
    ask([FIX])
    assert missing_setup(Settings(provider=service.provider, **service.settings)) is None


def test_its_sdk_is_imported_on_another_thread(service, monkeypatch):
    imported = Queue()

    def record_import(name):
        imported.put((import_module(name), threading.current_thread()))

    monkeypatch.setattr("repairer.llm.import_module", record_import)
    import_sdk_in_background(Settings(provider=service.provider))
    module, thread = imported.get(timeout=120)
    assert module.__name__.startswith("openai" if service.provider == "openai" else "anthropic")
    assert thread is not threading.current_thread()


# What differs between the providers.


@pytest.mark.parametrize(
    ("provider", "variables", "missing"),
    [
        ("anthropic", "OPENAI_API_KEY AWS_BEARER_TOKEN_BEDROCK", "set ANTHROPIC_API_KEY"),
        ("vertex", "CLOUD_ML_REGION", "set ANTHROPIC_VERTEX_PROJECT_ID"),
        ("foundry", "ANTHROPIC_API_KEY", "set ANTHROPIC_FOUNDRY_API_KEY"),
        ("foundry", "ANTHROPIC_FOUNDRY_API_KEY", "set ANTHROPIC_FOUNDRY_RESOURCE"),
        ("openai", "ANTHROPIC_API_KEY", "set OPENAI_API_KEY or OPENAI_BASE_URL"),
        ("openai", "OPENAI_BASE_URL", "name one with --model"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, provider, variables, missing):
    for name in variables.split():
        monkeypatch.setenv(name, "x")
    assert missing_setup(Settings(provider=provider)) == missing


@pytest.mark.parametrize("proposer", [(), ("templates",)])
def test_a_dry_run_needs_a_models_name_but_no_key(proposer):
    with pytest.raises(Stop, match="pass --model"):
        proposer_names(Settings(provider="openai", dry_run=True, proposer=proposer))
    assert proposer_names(Settings(provider="openai", dry_run=True, model=("local",)))


def test_a_missing_extra_is_named(monkeypatch):
    provider = type(get_model(Settings(provider="vertex")))
    monkeypatch.setattr(provider, "packages", ("not_installed.auth",))
    assert missing_setup(Settings(provider="vertex")) == "install repairer[vertex]"


def test_unreadable_google_credentials_are_a_setup_error_and_cost_nothing(start, monkeypatch):
    run = start(servers.VertexServer([FIX]), provider="vertex")
    monkeypatch.delenv("ANTHROPIC_CUSTOM_HEADERS")  # That leaves the named file, which is missing.
    assert "/nonexistent/credentials.json" in stop_of(run).message
    assert (len(run.calls), run.state.cost_usd) == (1, 0)


def test_the_retention_error_suggests_a_model_by_the_clouds_own_id(start):
    run = start(servers.BedrockServer([api.retention_refusal()]), provider="bedrock")
    assert "use --model global.anthropic.claude-opus-5-5." in stop_of(run).message


@pytest.mark.parametrize(
    ("provider", "model", "input_rate"),
    [
        ("anthropic", "claude-sonnet-5-6-20261101", 2),
        ("bedrock", "global.anthropic.claude-sonnet-5-6", 2),
        ("bedrock", "eu.anthropic.claude-sonnet-5-6-20261101-v1:0", 2.2),
        ("vertex", "claude-sonnet-5-6@20261101", 2.2),
        ("foundry", "my-deployment", None),
        ("openai", "claude-sonnet-5-6", None),
    ],
)
def test_a_clouds_model_id_has_a_price(provider, model, input_rate):
    price = get_model(Settings(provider=provider)).price(model)
    assert (price and round(price.input, 6)) == input_rate


def chat(start, script, **options):
    server = servers.ChatServer(script, models=("local",), **options)
    return start(server, provider="openai", model=("local",), effort="low")


def deltas(*each):
    return api.Reply(tuple({"type": "delta", "delta": delta} for delta in each))


def test_a_local_server_needs_no_key_and_need_report_no_usage(start):
    run = chat(start, [FIX], key="", reports_usage=False)
    assert text_after(run.propose().proposals[0]) == FIXED
    assert run.server.sent[0]["reasoning_effort"] == "low"
    assert run.state.cost_usd is None
    assert run.state.tokens > run.server.requests[0].usage["input_tokens"]


def test_a_server_that_refuses_max_tokens_gets_the_newer_parameter(start):
    run = chat(start, [READ, FIX], limit="max_completion_tokens")
    assert text_after(run.propose().proposals[0]) == FIXED
    assert len(run.server.refused) == 1


def test_an_exhausted_quota_is_not_retried(start):
    assert "add credit" in stop_of(chat(start, [api.spend_cap()])).message


def test_irregular_tool_calls_are_answered_and_reasoning_is_sent_back(start):
    def whole_call(arguments, **fields):
        function = {"name": "read_file", "arguments": arguments}
        return {"tool_calls": [{"index": 0, "function": function, **fields}]}

    reply = deltas(
        {"reasoning_content": "Let me look."},
        whole_call('{"path": "shapes.py"}'),
        whole_call('{"path": "sha', id="second"),
    )
    run = chat(start, [reply, FIX])
    assert text_after(run.propose().proposals[0]) == FIXED
    assert [tool.valid for tool in run.calls[0].tools] == [True, False]
    assert run.server.sent[1]["messages"][2]["reasoning_content"] == "Let me look."


def test_a_refusal_in_place_of_content_is_a_refusal(start):
    assert "declined" in chat(start, [deltas({"refusal": "I cannot."})]).propose().failure


# Through the command line.


@pytest.fixture
def project(tmp_path):
    for path, data in {**FILES, "conftest.py": b""}.items():
        (tmp_path / "project" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / path).write_bytes(data)
    return tmp_path / "project"


def test_the_provider_option_chooses_who_is_asked(repairer, project):
    options = ("--provider", "openai", "--model", "local", "--price", "local=1,2")
    with servers.ChatServer([READ, FIX], models=("local",)) as server:
        done = repairer.fix(project, *options, "--proposer", "model", env=server.environ)
    assert b"+    return width * height" in done.patch
    assert done.result["cost_usd"] > 0


def test_the_sdks_notices_are_only_in_the_debug_log(repairer, project):
    with MessagesServer([Error(401, "authentication_error", "Bad key")]) as server:
        env = server.environ | {"ANTHROPIC_AUTH_TOKEN": "a-second-credential"}
        done = repairer.fix(project, "--proposer", "model", "--verbose", env=env)
    (notice,) = (line for line in done.stderr.splitlines() if "are both set" in line)
    assert "repairer.llm" in notice

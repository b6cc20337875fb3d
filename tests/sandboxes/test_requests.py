"""A request reaches a worker as the host made it, and with nothing more."""

import json

import msgspec
import pytest

from repairer_sandboxes.guest import requests, wire
from repairer_sandboxes.guest.requests import BuildMode, CodeEdit, Mode
from repairer_sandboxes.local import ProcessSandbox
from repairer_sandboxes.protocol import Access
from tests.sandboxes.helpers import LIMITS, open_pool, snippet

REQUESTS = [
    requests.TestRequest(Mode.NEW_PROCESS, 5),
    requests.TestRequest(
        Mode.COLLECTED_FORK,
        5,
        select=(requests.TestSelector("test_a.py::test[é]", 0, 1.5),),
        skip=(requests.TestSelector("tests", None),),
        edits=(CodeEdit("a.py", ("Outer", "Inner"), "f", 3, "old", 4, "new"),),
        probe=requests.ProbeRequest((("a.py", "f"),), ("test_a.py::test",), ("key",)),
        build=BuildMode.INCREMENTAL,
    ),
    requests.CommandRequest("make test", 5, fetch=("a.c",), build=BuildMode.CLEAN),
    requests.BuildRequest("make", 5),
    requests.SnippetRequest("print(1)", 5),
]


@pytest.mark.parametrize("sent", REQUESTS, ids=lambda sent: type(sent).__name__)
def test_a_request_keeps_its_types_from_the_host_to_a_worker(sent):
    from_host = msgspec.json.encode(requests.request_to_json(sent))
    job = wire.Job(requests.request_from_json(json.loads(from_host)))
    received = requests.from_json(wire.Job, wire.unpack(job.pack())).request
    assert repr(received) == repr(sent)


def test_a_snippets_worker_is_not_given_the_passed_variables(host):
    sandbox = ProcessSandbox(host, LIMITS, Access(variables={"SHOP_TOKEN": "made-up-value"}))
    code = """
        import os, sys, traceback
        callers = [frame.f_locals for frame, _ in traceback.walk_stack(sys._getframe().f_back)]
        print(len(callers) > 1, "eulav-pu-edam"[::-1] in repr([os.environ, callers]))
        """
    with open_pool(sandbox, {}) as pool:
        assert snippet(pool, code) == "True False"

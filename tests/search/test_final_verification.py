from tests.support.messages_server import MessagesServer, submit
from tests.support.repos import write_files

SOURCE = """\
from functools import cache


@cache
def limit():
    return 10


def fits(size):
    return size < limit()
"""
TESTS = """\
from box import fits, limit

def test_full(): assert fits(10)
def test_limit(): assert limit() == 10  # Cached by now, so its coverage is empty.
"""


def test_a_test_that_only_the_confirmation_ran_is_run_on_every_rival(repairer, tmp_path):
    write_files(tmp_path, {"box.py": SOURCE, "test_box.py": TESTS})
    drafts = [submit("box.py", "return 10", f"return {limit}") for limit in (11, 12)]
    with MessagesServer(drafts) as server:
        done = repairer.fix(tmp_path, "--strategy", "vote", "--votes", 2, env=server.environ)
    ladders = [event["verdict"]["checks"] for event in done.events("node_judged")]
    failed_stages = [check[0] for checks in ladders for check in checks if not check[1]]
    assert failed_stages == ["suite", "covering"]

"""`repairer mcp`, through the SDK's own client."""

import sys
from contextlib import asynccontextmanager

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.run.project import BUGGY, FIXED, PATCH, TESTS, recorded, wait_until
from tests.support.repos import commit, make_repo, read_files, write_files

GREEN = {"calc.py": FIXED, "test_calc.py": TESTS}
HANGS = {"test_slow.py": "import time\n\n\ndef test_slow():\n    time.sleep(600)\n"}


@asynccontextmanager
async def connected(repairer, project):
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "repairer", "mcp", str(project)], env=repairer.env
    )
    async with Client(stdio_client(server, errlog=sys.__stderr__)) as client:
        yield client


async def call(client, tool, on_progress=None, **arguments):
    """The tool's answer once its run has finished."""
    result = await client.call_tool(tool, arguments, progress_callback=on_progress)
    assert not result.is_error, result.content
    answer = result.structured_content
    if answer["status"] == "running" and "wait_seconds" not in arguments:
        return await call(client, "wait", run_id=answer["run_id"])
    return answer


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


def stop_reasons(repairer):
    return [event["result"]["stop_reason"] for event in recorded(repairer.runs_dir, "run_stopped")]


async def test_a_regression_is_found_located_and_fixed_and_no_file_changes(repairer, tmp_path):
    project = make_repo(tmp_path / "project", GREEN)
    breaking = commit(project, {"calc.py": BUGGY}, "Simplify the area")
    before = read_files(project)
    progress = []

    async def on_progress(done, total, message):
        progress.append(done)

    async with connected(repairer, project) as client:
        verdict = await call(client, "verify", on_progress, change="HEAD~1..HEAD")
        located = await call(client, "locate")
        fixed = await call(client, "fix", tests=["test_calc.py"])
        patched = await call(client, "verify", change=PATCH)
    assert verdict["stop_reason"] == "rejected"
    assert [each["test"] for each in verdict["failures"]] == ["test_calc.py::test_oblong"]
    assert progress and progress == sorted(set(progress))
    assert located["failed"] == ["test_calc.py::test_oblong"]
    assert "assert 8 == 15" in located["failure"] and located["broken_by"]["commit"] == breaking
    suspect = {"path": "calc.py", "line": 2, "code": "return width + height"}
    assert located["likeliest_lines"][0] == suspect
    assert fixed["stop_reason"] == "accepted" and "+    return width * height" in fixed["diff"]
    assert patched["stop_reason"] == "accepted" and read_files(project) == before


async def test_a_client_chooses_only_what_to_test(repairer, tmp_path):
    project = make_repo(tmp_path / "project", GREEN)
    (project / "link").symlink_to(tmp_path)
    patch = write_files(tmp_path, {"outside.patch": PATCH}) / "outside.patch"
    async with connected(repairer, project) as client:
        tools = (await client.list_tools()).tools
        assert {tool.name: set(tool.input_schema["properties"]) for tool in tools} == {
            "verify": {"path", "change", "since", "update_tests", "tests", "wait_seconds"},
            "locate": {"path", "tests", "wait_seconds"},
            "fix": {"path", "issue", "max_seconds", "tests", "wait_seconds"},
            "wait": {"run_id", "wait_seconds"},
            "cancel": {"run_id"},
        }
        for path in ("..", "link", str(tmp_path)):
            assert "is outside" in await refusal(client, "locate", path=path)
        assert "not pytest's options" in await refusal(client, "fix", tests=["-p", "plugin"])
        assert "bad_input" in await refusal(client, "verify", change=str(patch))
        assert "is no commit" in await refusal(client, "verify", since="nowhere")
        assert "no run" in await refusal(client, "wait", run_id="unknown")


async def test_a_long_run_gets_an_id_and_ends_when_it_is_no_longer_wanted(repairer, tmp_path):
    project = write_files(make_repo(tmp_path / "project", GREEN | HANGS), {"calc.py": BUGGY})
    async with connected(repairer, project) as client:
        started = await call(client, "verify", wait_seconds=0)
        again = await call(client, "wait", run_id=started["run_id"], wait_seconds=0)
        assert (again["status"], again["run_id"]) == ("running", started["run_id"])
        ended = await call(client, "cancel", run_id=started["run_id"])
        assert ended["stop_reason"] == "interrupted"

        with anyio.CancelScope() as request:

            async def give_up(done, total, message):
                request.cancel()

            await call(client, "locate", give_up)
        await anyio.to_thread.run_sync(wait_until, lambda: len(stop_reasons(repairer)) == 2)
        await call(client, "fix", wait_seconds=0)  # Still running when the client leaves.
    assert stop_reasons(repairer)[:2] == ["interrupted"] * 2
    assert {run["outcome"] for run in repairer("runs", "--json").result} <= {"interrupted", "died"}

"""The code that runs inside a sandbox: standard library only, Python 3.8 and later.

The host sends `requests` to the `supervisor`, which writes the patch into the `worktree` and hands
the request to a `worker` process as a job. A worker runs a command, a snippet or pytest
(`pytest_plugin`). The `job_monitor` enforces the time limits and forwards the reports to the host.
"""

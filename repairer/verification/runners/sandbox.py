"""What the test runners and the checks share: the sandboxes, the build, and shell commands."""

import threading

from repairer.guard.commands import Commands
from repairer.locate.evidence import COMPILER
from repairer.verification.baseline import Baseline, command_limit
from repairer.verification.runners.output import OutputParser
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import (
    STARTUP,
    BuildMode,
    CommandRequest,
    CommandResult,
    Mode,
    Response,
    TestRequest,
)
from repairer_sandboxes.native import is_native, is_tracked_by_builds, objects_of
from repairer_sandboxes.pool import Pool

_MAX_CACHED_RESPONSES = 64  # Few are needed, since the stages of one patch run close together.


class ProjectSandbox:
    """A pool of sandboxes that knows how to build the project and run commands in it.

    With `is_final` it serves final verification, which reuses no build of the search.
    """

    def __init__(
        self, pool: Pool, commands: Commands, test_timeout: float, is_final: bool = False
    ) -> None:
        self.pool = pool
        self.test_timeout = test_timeout
        self.is_final = is_final
        self.baseline: Baseline | None = None  # None until it has been measured.
        self.parser = OutputParser(pool.project.files if commands.any else {})
        self._commands = commands
        self._lock = threading.Lock()
        self._cache: dict[object, Response] = {}

    def build_mode(self, contents: Contents) -> BuildMode | None:
        """Return the cheapest build that is sure to include these contents, if there is a build."""
        if not self._commands.build:
            return None
        if self.is_final or (contents and not self._snapshot_builds()):
            return BuildMode.CLEAN
        # With a test command, any file may be an input of the build.
        affects_build = any(map(is_native, contents)) or (contents and self._commands.test)
        if not affects_build:
            return BuildMode.UNPATCHED
        return BuildMode.INCREMENTAL if self._can_reuse_outputs(contents) else BuildMode.CLEAN

    def without_stale_objects(self, contents: Contents) -> Contents:
        """Also delete the object files of deleted sources, which a build would take as current."""
        deleted = [path for path, data in contents.items() if data is None]
        if not deleted or not self._commands.any:
            return contents
        return {**dict.fromkeys(objects_of(deleted, self.pool.project.files)), **contents}

    def is_build_failure_new(self, contents: Contents) -> bool:
        """Return whether a failure to build these contents would be the patch's fault."""
        return bool(contents) and self._snapshot_builds()

    def command_request(
        self, command: str, tests: TestRequest, contents: Contents
    ) -> CommandRequest:
        """Return the request that builds the project and runs a command in place of `tests`."""
        if self.is_final:
            keep, reuse = True, bool(contents)
        else:
            keep = reuse = self._can_reuse_outputs(contents)
        return CommandRequest(
            command=command,
            seconds=command_limit(self.test_timeout),
            compile=tests.compile,
            hash_seed=tests.hash_seed,
            keep_outputs=keep,
            reuse_outputs=reuse and tests.mode != Mode.NEW_PROCESS,
            build=self.build_mode(contents),
        )

    def run_command(
        self, request: CommandRequest, contents: Contents, cancel: Cancel, use_cache: bool
    ) -> Response:
        """Run the command, or with `use_cache` return a recent response for the same contents."""
        key = (request.command, request.before, request.seconds, *sorted(contents.items()))
        with self._lock:
            if use_cache and key in self._cache:
                return self._cache[key]
        response = self.pool.run(request, contents, cancel)
        with self._lock:
            self._cache[key] = response
            if len(self._cache) > _MAX_CACHED_RESPONSES:
                del self._cache[next(iter(self._cache))]
        return response

    def clear_cache(self) -> None:
        with self._lock:
            self._cache.clear()

    def _can_reuse_outputs(self, contents: Contents) -> bool:
        """Return whether a build tool would notice every change: only edits of known sources."""
        files = self.pool.project.files
        return all(
            data is not None and path in files and is_tracked_by_builds(path)
            for path, data in contents.items()
        )

    def _snapshot_builds(self) -> bool:
        if self.baseline is None:
            return False
        return not any(
            report.failure and (report.failure.kind == COMPILER or report.id == STARTUP)
            for report in self.baseline.reports.values()
        )


def command_result(response: Response, command: str) -> CommandResult:
    """Return the command's result, or the failed build's. A missing result counts as a failure."""
    exit_info = response.exit_info
    if response.command_results:
        result = response.command_results[-1]
        if result.status != 0 or (not result.is_build and exit_info.status == 0):
            return result
    return CommandResult(command, exit_info.status or -9, exit_info.output, exit_info.seconds)

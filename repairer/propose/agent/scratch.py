"""The copy of a node's code that an agent works in, and what the agent changed there."""

import fnmatch
import os
import re
from contextlib import suppress
from pathlib import Path

from repairer.patch.patch import PatchedFiles
from repairer.patch.paths import find_path_problem
from repairer.workspace.git import GitFailed, list_with_git, run_git_with_login
from repairer.workspace.scan import looks_secret, scan
from repairer.workspace.snapshot import Snapshot, read_regular_file

# What agents load from a project. Settings can name hooks and servers to start on this machine,
# and instruction files can import any file of the user's.
_AGENT_FILE_PATTERNS = (
    ".agents",
    ".aider*",
    ".amazonq",
    ".claude*",
    ".cline*",
    ".codex",
    ".continue",
    ".cursor*",
    ".gemini*",
    ".kiro",
    ".mcp.json",
    ".opencode",
    ".qwen",
    ".windsurf*",
    "agents.md",
    "agents.override.md",
    "claude.md",
    "claude.local.md",
    "gemini.md",
    "opencode.json*",
)
_AGENT_FILE = re.compile("|".join(map(fnmatch.translate, _AGENT_FILE_PATTERNS)), re.IGNORECASE)
_COPILOT_HOOKS = ".github/hooks/"
_GIT_SETTINGS = (
    ("user.name", "repairer"),
    ("user.email", "repairer@localhost"),
    ("commit.gpgSign", "false"),
)


class ScratchCopy:
    """A node's files in a directory, without secrets or the repository's settings for agents."""

    def __init__(self, directory: Path, files: PatchedFiles, snapshot: Snapshot) -> None:
        """Write the copy to `directory`, which must be empty. Raises OSError."""
        self.directory = directory.resolve()
        self._files = files
        self._run_dir = snapshot.run_dir
        self._written = [path for path in files if not _is_withheld(path)]
        for path in self._written:
            file = self.directory / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(files[path])
            if path in snapshot.executables:
                file.chmod(0o755)
        self._add_links(snapshot)
        self._commit()

    def changes(self) -> dict[str, bytes | None]:
        """Return the new contents of each changed file, or None for one that was deleted.

        New files count unless a snapshot would leave them out, or git ignores them.
        """
        found = scan(self.directory, list_with_git(self.directory), self._run_dir)
        added = found.size_by_path.keys() - found.ignored
        changed = {}
        for path in sorted({*self._written, *(path for path in added if not _is_withheld(path))}):
            data = self._read(path)
            if data != self._files.get(path):
                changed[path] = data
        return changed

    def _read(self, path: str) -> bytes | None:
        file = self.directory / path
        if not self._is_inside(file):
            return None
        try:
            return read_regular_file(file)[0]
        except OSError:
            return None

    def _add_links(self, snapshot: Snapshot) -> None:
        """Add the symlinks, last so that no file is written through one. None may lead out."""
        links = []
        for path, target in snapshot.links.items():
            link = self.directory / path
            if not _is_withheld(path) and not os.path.lexists(link):
                with suppress(FileExistsError, NotADirectoryError):  # A patch put a file there.
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(target)
                    links.append(link)
        # Removing one link changes where those that go through it lead.
        while outside := [link for link in links if not self._is_inside(link)]:
            for link in outside:
                link.unlink()
                links.remove(link)

    def _is_inside(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.directory)

    def _commit(self) -> None:
        """Make the copy a repository, so that the agent's git finds no other and `diff` works."""
        commands = (
            ("init", "--quiet", "--template="),
            ("add", "--all", "--force"),
            ("commit", "--quiet", "--message=The code to repair"),
        )
        with suppress(GitFailed):
            for command in commands:
                run_git_with_login(self.directory, *command, config=_GIT_SETTINGS)


def _is_withheld(path: str) -> bool:
    """Return whether a path is neither given to the agent nor taken from it."""
    is_for_agents = path.lower().startswith(_COPILOT_HOOKS) or any(
        map(_AGENT_FILE.match, path.split("/"))
    )
    return is_for_agents or looks_secret(path) or find_path_problem(path) is not None

"""Installing the hook in an agent's settings, and removing it."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

import repairer
from repairer.cli.hook_agents import AGENTS, install, uninstall
from repairer.stops import Stop
from tests.support.repos import write_files

ROOT = Path(__file__).parents[2]
CLAUDE = AGENTS["claude"]
THEIRS = {"type": "command", "command": "./notify.sh ünïcode"}


def nested(timeout):
    return [{"hooks": [{"type": "command", "command": "repairer hook run", "timeout": timeout}]}]


def read(path):
    return json.loads(path.read_bytes())


@pytest.fixture(autouse=True)
def on_path(tmp_path_factory, monkeypatch):
    directory = write_files(tmp_path_factory.mktemp("bin"), {"repairer": ""})
    (directory / "repairer").chmod(0o755)
    monkeypatch.setenv("PATH", str(directory))


FLAT = {"command": "repairer hook run", "timeout": 600}


@pytest.mark.parametrize(
    ("name", "file", "expected"),
    [
        ("claude", ".claude/settings.json", {"SessionStart": nested(600), "Stop": nested(600)}),
        ("codex", ".codex/hooks.json", {"SessionStart": nested(600), "Stop": nested(600)}),
        (
            "gemini",
            ".gemini/settings.json",
            {"SessionStart": nested(600_000), "AfterAgent": nested(600_000)},
        ),
        (
            "cursor",
            ".cursor/hooks.json",
            {"sessionStart": [FLAT], "stop": [FLAT | {"loop_limit": 3}]},
        ),
    ],
)
def test_each_agent_gets_its_own_form_once(tmp_path, name, file, expected):
    install(AGENTS[name], tmp_path)
    assert "already" in install(AGENTS[name], tmp_path)
    version = {"version": 1} if name == "cursor" else {}
    assert read(tmp_path / file) == version | {"hooks": expected}
    uninstall(AGENTS[name], tmp_path)
    assert not (tmp_path / file).exists()
    assert "does not have" in uninstall(AGENTS[name], tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_other_settings_and_hooks_are_kept(tmp_path, encoding):
    settings = {"model": "x", "hooks": {"Stop": [{"hooks": [THEIRS]}], "PreToolUse": []}}
    file = tmp_path / CLAUDE.file
    file.parent.mkdir()
    file.write_text(json.dumps(settings, ensure_ascii=False) + "\r\n", encoding=encoding)
    file.chmod(0o640)
    install(CLAUDE, tmp_path)
    assert read(file)["hooks"]["Stop"] == [{"hooks": [THEIRS]}, *nested(600)]
    uninstall(CLAUDE, tmp_path)
    assert read(file) == settings and file.stat().st_mode & 0o777 == 0o640


def test_a_hook_that_the_user_edited_is_kept_by_install_and_found_by_uninstall(tmp_path):
    edited = {"type": "command", "command": "'/my tools/repairer' hook run --sandbox docker"}
    stop = [{"hooks": [THEIRS, edited]}]
    write_files(tmp_path, {CLAUDE.file: json.dumps({"hooks": {"Stop": stop}})})
    install(CLAUDE, tmp_path)
    assert read(tmp_path / CLAUDE.file)["hooks"] == {"Stop": stop, "SessionStart": nested(600)}
    uninstall(CLAUDE, tmp_path)
    assert read(tmp_path / CLAUDE.file) == {"hooks": {"Stop": [{"hooks": [THEIRS]}]}}


@pytest.mark.parametrize(
    "text", ['// Mine.\n{"a": 1}', '{"a": 1,}', "[]", '{"hooks": []}', '{"hooks": {"Stop": {}}}']
)
def test_a_file_that_cannot_be_kept_whole_is_left_alone(tmp_path, text):
    write_files(tmp_path, {CLAUDE.file: text})
    for action in (install, uninstall):
        with pytest.raises(Stop, match=r"settings\.json"):
            action(CLAUDE, tmp_path)
    assert (tmp_path / CLAUDE.file).read_text() == text


def test_a_link_out_of_the_project_is_not_followed(tmp_path):
    write_files(tmp_path, {"home/settings.json": "{}", "project/README": ""})
    (tmp_path / "project/.claude").symlink_to(tmp_path / "home")
    with pytest.raises(Stop, match="outside the project"):
        install(CLAUDE, tmp_path / "project")


def test_the_command_works_when_repairer_is_not_on_the_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    write_files(tmp_path, {"repairer.py": "raise SystemExit(2)"})
    install(CLAUDE, tmp_path)
    command = read(tmp_path / CLAUDE.file)["hooks"]["Stop"][0]["hooks"][0]["command"]
    event = b'{"hook_event_name": "PreToolUse"}'
    assert subprocess.check_output(shlex.split(command), cwd=tmp_path, input=event) == b"{}\n"
    assert "Removed" in uninstall(CLAUDE, tmp_path)


def test_the_plugin_has_the_same_hook_and_the_server(tmp_path):
    (listed,) = read(ROOT / ".claude-plugin/marketplace.json")["plugins"]
    plugin = ROOT / listed["source"]
    manifest = read(plugin / ".claude-plugin/plugin.json")
    assert (manifest["name"], manifest["version"]) == (listed["name"], repairer.__version__)
    install(CLAUDE, tmp_path)
    assert read(plugin / "hooks/hooks.json") == read(tmp_path / CLAUDE.file)
    servers = read(plugin / ".mcp.json")["mcpServers"]
    assert servers == {"repairer": {"command": "repairer", "args": ["mcp"]}}

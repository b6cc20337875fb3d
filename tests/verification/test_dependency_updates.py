import pytest

from repairer.verification.dependency_updates import find_bumps
from repairer.workspace.history import RecentChange


@pytest.mark.parametrize(
    ("path", "text", "old", "new"),
    [
        ("requirements/base.txt", "six==1\nLib[x]==%s  # why\n", "1.0", "2.0"),
        ("pyproject.toml", '[project]\ndependencies = ["lib%s"]', "<2", ">=2,<3"),
        ("uv.lock", '[[package]]\nname = "lib"\nversion = "%s"', "1.0", "2.0"),
        ("web/package.json", '{"dependencies": {"lib": "%s"}}', "^1.0", "^2.0"),
        ("Cargo.toml", '[dependencies]\nlib = {version = "%s"}', "1", "2"),
        ("go.mod", "module m\nrequire (\n\tlib %s\n)", "v1.0.0", "v1.2.0"),
    ],
)
def test_a_bump_is_found(path, text, old, new):
    change = RecentChange("it", {path: (text % old).encode()}, {path: (text % new).encode()})
    assert [(b.name, b.old, b.new, b.paths) for b in find_bumps([change])] == [
        ("lib", old, new, (path,))
    ]

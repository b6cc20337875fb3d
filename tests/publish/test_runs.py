"""Publishing in the job that searched, from a folder that is not quite its commit."""

import pytest

from tests.run.project import BUGGY, FILES, FIXED, PATCH
from tests.support.repos import git, make_repo, write_files


@pytest.fixture
def clone(tmp_path, hub):
    """The project is in a subfolder, and needs a file that a build makes."""
    files = {f"lib/{name}": text for name, text in FILES.items()}
    files |= {".gitignore": "_version.py\n", "lib/_version.py": "", "README": "Hello."}
    root = make_repo(tmp_path / "clone", files | {"lib/conftest.py": "import _version\n"})
    git(root, "remote", "add", "origin", str(hub.bare))
    git(root, "push", "--quiet", "origin", "main")
    return root


def test_a_patch_is_verified_again_on_the_commit_and_its_commit_is_never_repaired(
    repairer, hub, clone
):
    write_files(clone, {"lib/calc.py": f"# Staged work.\n{BUGGY}", "lib/draft.py": ""})
    git(clone, "add", "lib/calc.py")
    status = git(clone, "status", "--porcelain", "--branch")

    done = repairer.verify(PATCH, clone / "lib", "--push")
    branch = done.result["branch"]
    assert done.status == 0 and "verifying the patch there" in done.stderr
    assert git(hub.bare, "diff", "--name-only", "main", branch) == "lib/calc.py\n"
    assert git(hub.bare, "show", f"{branch}:lib/calc.py") == FIXED
    assert git(clone, "status", "--porcelain", "--branch") == status
    assert done.events()[-1]["result"] == done.result
    assert "has the patch already" in repairer("publish", "--push").stdout

    git(clone, "fetch", "--quiet")
    git(clone, "checkout", "--quiet", "--force", "--detach", f"origin/{branch}")
    own = repairer.fix(clone / "lib", "--push")
    assert own.reason == "bad_input" and "never repairs" in own.result["message"]


def test_a_patch_that_needs_uncommitted_work_is_kept_but_not_pushed(repairer, hub, clone):
    write_files(clone, {"lib/times.py": "from operator import mul\n"})
    patch = PATCH.replace("width * height", "__import__('times').mul(width, height)")
    done = repairer.verify(patch, clone / "lib", "--push")
    message = done.result["message"]
    assert (done.status, done.reason) == (3, "publish_failed")
    assert "without your changes to times.py" in message and message.endswith("fix.patch.")
    assert git(hub.bare, "branch", "--format=%(refname:short)") == "main\n"
    assert repairer("resume", "--apply").status == 0
    assert "times" in (clone / "lib/calc.py").read_text()


def test_a_key_that_the_record_masks_is_published_only_if_the_commit_has_it(repairer, hub, clone):
    key = "not-a-real-key"
    env, line = {"ANTHROPIC_API_KEY": key}, f"height  # {key}\n"
    adding = repairer.verify(
        PATCH.replace("* height\n", f"* {line}"), clone / "lib", "--push", env=env
    )
    assert adding.reason == "publish_failed" and "keys or tokens" in adding.result["message"]

    git(
        write_files(clone, {"lib/calc.py": BUGGY.replace("height\n", line)}), "commit", "-am", "Key"
    )
    git(clone, "push", "--quiet", "origin", "main")
    write_files(clone, {"lib/draft.py": ""})  # So the patch is also verified again on the commit.
    done = repairer.verify(PATCH.replace("height\n", line), clone / "lib", "--push", env=env)
    published = git(hub.bare, "show", f"{done.result['branch']}:lib/calc.py")
    assert published == FIXED.replace("height\n", line)

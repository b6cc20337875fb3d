"""A rendered patch gives exactly the candidate's bytes, through real git and through our reader."""

import contextlib
import os
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from repairer.patch.apply import PatchError, read_patch
from repairer.patch.patch import Patch, PatchedFiles
from repairer.patch.render import read_rendered, render
from tests.support.repos import git, make_repo, read_files, write_files

seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

# Lines that look like a diff's own, or like what the reader undoes, are the hard ones.
AWKWARD = [
    *(b"", b"x", b"x ", b"\tx", b"\r", b"\rx", b"x\r", b"\x0c", b"\0", b"\xe9", b"\xef\xbb\xbf"),
    *(b"-- a/f", b"++ b/f", b"- ", b"-", b"--", b"-- /dev/null", b"@@ -1 +1 @@", b"```", b"> x"),
    *(b"diff --git a/f b/f", b"\\ No newline at end of file", b"\x1b[31mx", b"GIT binary patch"),
]
NAMES = [
    *("f.py", "a/f", "b/f", "lib/f", "with space.py", "tab\there", 'q"uote', "back\\slash"),
    *("é/ü.py", "new\nline", "end ", " start", "x 2020-01-01 10:00:00", "dev/null", "a: b,c"),
    *(os.fsdecode(b"\xff"), "x b/x", "end\r", "-dash", "f.py.orig"),
]
lines = st.lists(st.sampled_from(AWKWARD) | st.binary(max_size=3), max_size=25)


@st.composite
def before_and_after(draw):
    old = draw(lines)
    new = list(old)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(new)))
        new[at : at + draw(st.integers(0, 2))] = draw(lines)[:3]
    newline = draw(st.sampled_from([b"\n", b"\r\n"]))
    old, new = newline.join(old), newline.join(new)
    return draw(st.sampled_from([(old, new)] * 4 + [(None, new), (old, None)]))


@st.composite
def edits(draw):
    pairs = draw(
        st.dictionaries(st.sampled_from(NAMES), before_and_after(), min_size=1, max_size=3)
    )
    files = {path: old for path, (old, _) in pairs.items() if old is not None}
    after = {path: new for path, (_, new) in pairs.items()}
    return files, Patch.between(files, after), {p: d for p, d in after.items() if d is not None}


def applied_by_git(top, place, files, patch):
    prefix = "" if place in ("no repository", "root") else place
    if place != "no repository":
        # All that git needs to see a repository, without the cost of `git init`.
        write_files(
            top / "work/.git", {"HEAD": "ref: refs/heads/m\n", "objects/x": "", "refs/x": ""}
        )
    directory = write_files(top / "work" / prefix, files)
    (top / "fix.patch").write_bytes(render(patch, files, prefix))
    git(directory, "apply", "--allow-empty", str(top / "fix.patch"))
    return read_files(directory)


PLACES = ["no repository", "root", "lib/", "a/", "x y/é/"]


@settings(seeded, max_examples=100)
@given(edits(), st.sampled_from(PLACES))
def test_git_apply_gives_the_candidate_s_bytes(edit, place):
    files, patch, expected = edit
    with tempfile.TemporaryDirectory() as top:
        assert applied_by_git(Path(top), place, files, patch) == expected


@settings(seeded, max_examples=150)
@given(edits(), st.sampled_from(["", "lib/", "a/", "x y/é/"]))
def test_reading_our_own_output_gives_the_same_patch(edit, prefix):
    files, patch, expected = edit
    assert dict(PatchedFiles(files, patch)) == expected
    if patch:
        assert read_patch(render(patch, files, prefix), files, prefix) == patch
        assert read_rendered(render(patch, files, prefix), prefix) == patch


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("old, new", [(b"1\n", b"2\n"), (None, b""), (b"", None), (None, b"1")])
def test_every_awkward_name_in_every_place(tmp_path, place, old, new):
    files = {} if old is None else dict.fromkeys(NAMES, old)
    for names in (NAMES, [name for name in NAMES if "/" not in name]):
        patch = Patch.between(files, dict.fromkeys(names, new))
        top = tmp_path / str(len(names))
        assert applied_by_git(top, place, files, patch) == dict(PatchedFiles(files, patch))
        prefix = place if place.endswith("/") else ""
        assert read_patch(render(patch, files, prefix), files, prefix) == patch
        assert read_rendered(render(patch, files, prefix), prefix) == patch


def test_a_package_named_like_its_directory_in_the_repository(tmp_path):
    files = {"core.py": b"x = 1\n", "shop/core.py": b"x = 1\n"}
    directory = write_files(make_repo(tmp_path, {}) / "shop", files)
    patch = Patch.between(files, {"shop/core.py": b"x = 2\n"})
    (tmp_path / "fix.patch").write_bytes(render(patch, files, "shop/"))
    git(directory, "apply", "../fix.patch")
    assert read_files(directory) == {"core.py": b"x = 1\n", "shop/core.py": b"x = 2\n"}


@settings(seeded, max_examples=50)
@given(before_and_after())
def test_a_patch_survives_the_record(pair):
    patch = Patch.between({} if pair[0] is None else {"f": pair[0]}, {"f": pair[1]})
    assert msgspec.json.decode(msgspec.json.encode(patch), type=Patch) == patch


FRAGMENTS = [
    *(
        b"--- a/f\n+++ b/f\n",
        b"--- a/f\n+++ b/f\n@@\n",
        b"--- /dev/null\n+++ b/g\n",
        b"--- \n+++ \n",
    ),
    *(
        b"--- a/f\n+++ /dev/null\n",
        b'--- "a/\\0\n+++ "\\777"\n',
        b"diff --git a/f b/f\n",
        b"diff --git ",
    ),
    *(b"@@\n", b"@@ -1 +1 @@\n", b"@@ -0,0 +0,0 @@\n", b"@@ -9,0 +1,2 @@\n", b"@@ -0 +0 @@\n"),
    *(
        b" x\n",
        b"-x\n",
        b"-y\n",
        b"+z\n",
        b"+\n",
        b"-\n",
        b"\n",
        b"\r",
        b"\\ x\n",
        b"\\\n",
        b"-- \n",
    ),
    *(
        b"rename from f\nrename to g\n",
        b"new file mode 100644\n",
        b"\xff\xfe",
        b"\x1b[1m",
        b"```\n",
    ),
]


@settings(seeded, max_examples=500)
@given(
    st.lists(st.sampled_from(FRAGMENTS * 3) | st.binary(max_size=4), max_size=14),
    st.sampled_from([b"", b"x", b"x\ny\nx\n", b"\xef\xbb\xbfx\r\n\r\n"]),
    st.sampled_from([b"", b"--- a/f\n+++ b/f\n@@\n", b"--- a/f\n+++ b/f\n@@ -1,2 +1 @@\n"]),
)
def test_no_bytes_crash_the_reader(parts, original, start):
    with contextlib.suppress(PatchError):
        assert isinstance(read_patch(start + b"".join(parts), {"f": original}, "lib/"), Patch)

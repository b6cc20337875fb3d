"""Diffs as tools write them and as people save them."""

import re
import subprocess
import textwrap
from contextlib import nullcontext
from email.message import EmailMessage

import pytest

from repairer.patch.apply import (
    MAX_PATCH_BYTES,
    PatchError,
    UnsafePatch,
    check_encodings,
    parse_diff,
    read_patch,
    repair_warnings,
)
from repairer.patch.patch import Patch, PatchedFiles
from repairer.workspace.snapshot import take_snapshot
from tests.support.repos import git, make_repo, write_files

OLD = "import os\n\n\ndef total(xs):  \n    s = 1\n\n    return s  # é\n"
NEW = OLD.replace("s = 1", "s = 0")
HEAD = "--- a/m.py\n+++ b/m.py\n"
BODY = " \n def total(xs):  \n-    s = 1\n+    s = 0\n \n     return s  # é\n"
DIFF = f"{HEAD}@@ -3,5 +3,5 @@\n{BODY}"


def after(diff, files, prefix=""):
    files = {p: text if isinstance(text, bytes) else text.encode() for p, text in files.items()}
    patch = read_patch(diff if isinstance(diff, bytes) else diff.encode(), files, prefix)
    return {path: data.decode() for path, data in PatchedFiles(files, patch).items()}


def mail(body, attachment=None, **options):
    message = EmailMessage()
    message["From"], message["Subject"] = "t@example.invalid", "[PATCH] Start at 0"
    message.set_content(body, **options)
    if attachment:
        message.add_attachment(attachment.encode(), "application", "octet-stream", filename="p")
    return bytes(message)


FROM_GIT = f"From {'0' * 40} Mon Sep 17 00:00:00 2001\nFrom: t\nSubject: [PATCH] Start at 0\n\n"
BELOW_MESSAGE = f"---\n m.py | 2 +-\n\ndiff --git a/m.py b/m.py\n{DIFF}-- \n2.47.3\n\n"
QUOTED = "diff --git a/m.py b/m.py\n" + DIFF.replace("s = 0", "s = 2")

SAVED = {
    "a mail that quotes a header": FROM_GIT + textwrap.indent(HEAD, "    ") + BELOW_MESSAGE,
    "a mail that quotes a diff": FROM_GIT + QUOTED + BELOW_MESSAGE,
    "a cover letter": FROM_GIT + textwrap.indent(QUOTED, "  ") + FROM_GIT + BELOW_MESSAGE,
    "a log that quotes a diff": f"commit 1\n\n{textwrap.indent(QUOTED, '    ')}\n{DIFF}",
    "quoted-printable": mail(f"Why.\n{BELOW_MESSAGE}", cte="quoted-printable"),
    "base64": mail(DIFF, cte="base64"),
    "a mail with CRLF": mail(f"Why.\n{BELOW_MESSAGE}", cte="8bit").replace(b"\n", b"\r\n"),
    "attached": mail("See the patch.", FROM_GIT + BELOW_MESSAGE),
    "two BOMs": ("\ufeff" + DIFF).encode("utf-8-sig"),
    "UTF-32": DIFF.encode("utf-32"),
    "as written": DIFF,
    "CRLF": DIFF.replace("\n", "\r\n"),
    "CRLF twice": DIFF.replace("\n", "\r\r\n"),
    "CR": DIFF.replace("\n", "\r"),
    "BOM": DIFF.encode("utf-8-sig"),
    "PowerShell": DIFF.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": DIFF.encode("utf-16-be"),
    "fenced": f"Here it is:\n\n```diff\n{DIFF}```\n\n- starts at 0\n+1 from me\n",
    "prose and a list": f"Fix:\n{DIFF}\nThat was it.\n--verbose shows:\n- a sum\n",
    "a list at once": f"{DIFF}\n- starts at 0\n- nothing else\n",
    "indented": "Try:\n\n" + textwrap.indent(DIFF, "    "),
    "quoted in a mail": re.sub(r"(?m)^(?=.)", "> ", DIFF),
    "trailing blanks stripped": re.sub(r" +\n", "\n", DIFF),
    "padded": DIFF.replace("\n", "   \n"),
    "no last newline": DIFF.rstrip("\n"),
    "blank lines after": DIFF + "\n\n",
    "context without its space": DIFF.replace(" def", "def"),
    "coloured": re.sub(r"(?m)^(.+)$", "\x1b[1;32m\\1\x1b[m", DIFF),
    "counts too high": f"{HEAD}@@ -3,50 +3,9 @@\n{BODY}",
    "counts too low": f"{HEAD}@@ -3,1 +3,1 @@\n{BODY}",
    "wrong line": f"{HEAD}@@ -300,5 +300,5 @@\n{BODY}",
    "bare header": f"{HEAD}@@\n{BODY}",
    "dots for a header": f"{HEAD}@@ ... @@\n{BODY}\nDone.\n",
    "no prefixes": f"--- m.py\n+++ m.py\n@@\n{BODY}",
    "one prefix twice": f"--- a/m.py\n+++ a/m.py\n@@\n{BODY}",
    "a backup": f"--- ./m.py.orig\tyesterday\n+++ ./m.py  2026-01-01 10:00:01\n@@\n{BODY}",
    "subversion": f"Index: m.py\n=====\n--- m.py\t(revision 4)\n+++ m.py\t(local)\n@@\n{BODY}",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF file", "CRLF file"])
@pytest.mark.parametrize("form", SAVED)
def test_any_saved_form_gives_the_same_bytes(form, newline):
    old, new = OLD.replace("\n", newline), NEW.replace("\n", newline)
    assert after(SAVED[form], {"m.py": old}) == {"m.py": new}


BEFORE = {"m.py": OLD, "old name.py": OLD * 3, "gone.txt": "1\n", "empty": "", "é.txt": "no end"}
CHANGES = {
    "m.py": NEW,
    "old name.py": None,
    "new name.py": OLD * 3 + "more\n",
    "gone.txt": None,
    "é.txt": "still no end",
    "b/new.sql": "-- a comment\n",
}


def changed(changes):
    return {path: text for path, text in (BEFORE | changes).items() if text is not None}


@pytest.mark.parametrize(
    "command",
    [
        "diff HEAD~2",
        "diff -U0 HEAD~2",
        "diff --color=always HEAD~2",
        "diff --relative HEAD~2",
        "diff --no-prefix HEAD~2",
        "-c diff.mnemonicPrefix=true diff HEAD~2",
        "format-patch --stdout HEAD~2",
        "format-patch --stdout --attach HEAD~2",
        "format-patch --stdout --no-stat --cover-letter HEAD~2",
        "log -p --reverse HEAD~2..",
    ],
)
def test_what_git_writes_in_a_subdirectory(tmp_path, command):
    directory = write_files(tmp_path / "lib", BEFORE)
    make_repo(tmp_path, {})
    second = {"m.py": NEW + "print(1)\n", "empty": None, "pkg/__init__.py": "", "b/new.sql": "1\n"}
    for changes in (CHANGES, second):
        git(write_files(directory, changes), "add", "--all")
        git(directory, "commit", "--message=Change\n\n- one thing\n- another\n\n@@ is no hunk here")
    assert after(git(directory, *command.split()), BEFORE, "lib/") == changed(CHANGES | second)


@pytest.mark.parametrize("changes", [CHANGES, {"b/new.sql": "1\n"}], ids=["all kinds", "new file"])
@pytest.mark.parametrize(
    "old, new",
    [("a", "b"), ("project.orig", "project"), ("{}/old", "{}/work/new"), ("../x/old", "../x/new")],
)
def test_what_diff_writes_for_two_trees(tmp_path, old, new, changes):
    here = tmp_path / "x"
    here.mkdir()
    old, new = old.format(tmp_path), new.format(tmp_path)
    write_files(here / old, BEFORE)
    write_files(here / new, changed(changes))
    diff = subprocess.run(["diff", "-ruN", old, new], cwd=here, capture_output=True).stdout
    assert after(diff, BEFORE) == changed(changes)


def test_two_trees_may_have_the_same_last_name():
    diff = f"--- /old/shop/m.py\n+++ /new/shop/m.py\n@@\n{BODY}"
    assert after(diff, {"m.py": OLD}) == {"m.py": NEW}


def test_a_diff_from_git_is_refused_wherever_it_is_cut_inside_a_file(tmp_path):
    before = {"a.py": "".join(f"line {n}\n" for n in range(12))}
    changes = {"a.py": before["a.py"].replace("4", "four").replace("7", "7\n8"), "b.py": "1\n2\n"}
    git(write_files(make_repo(tmp_path, before), changes), "add", "--all")
    lines = git(tmp_path, "diff", "--cached").rstrip("\n").splitlines(keepends=True)
    between_files = lines.index("diff --git a/b.py b/b.py\n")
    # git also takes a bare `new file mode` header, as an empty file.
    for length in set(range(1, len(lines))) - {between_files, between_files + 2}:
        with pytest.raises(PatchError, match="cut short"):
            after("".join(lines[:length]), before)
    assert after("".join(lines), before) == changes


@pytest.mark.parametrize(
    "diff",
    [
        DIFF[: DIFF.index("+    s = 0")],
        DIFF[: DIFF.index("urn s")],
        DIFF + "@@ -9,2 +9,2 @@\n",
        "--- /dev/null\n+++ b/n.py\n@@ -0,0 +1,4 @@\n+a\n+b\n",
        DIFF.encode("utf-16")[:-1],
    ],
)
def test_a_plain_diff_that_is_cut_short_is_refused(diff):
    with pytest.raises(PatchError, match="cut short"):
        after(diff, {"m.py": OLD})


def test_blank_context_that_an_editor_trimmed_is_no_cut():
    diff = f"diff --git a/m.py b/m.py\nindex 12..34 100644\n{HEAD}@@ -1,3 +1,3 @@\n-import os\n+1\n"
    assert after(diff, {"m.py": OLD}) == {"m.py": OLD.replace("import os", "1")}


@pytest.mark.parametrize(
    "diff, words",
    [
        (DIFF, None),
        (SAVED["no last newline"], None),
        (SAVED["a mail that quotes a diff"], None),
        (SAVED["counts too low"], "line counts for m.py"),
        (SAVED["bare header"], "line counts for m.py"),
        (f"{HEAD}@@ -1 +1 @@\n-import os\n+import sy", "no final newline"),
    ],
)
def test_a_repair_is_reported(diff, words):
    warnings = list(repair_warnings(parse_diff(diff.encode())))
    assert [words in warning for warning in warnings] == ([True] if words else [])


@pytest.mark.parametrize(
    "path, old, refused",
    [
        ("m.py", b"x = 1\n", True),
        ("m.py", None, True),
        ("m.py", b"# coding: utf-8\n", True),
        ("notes.md", "é\n".encode(), True),
        ("m.py", b"#!/bin/python\n# -*- coding: cp1252 -*-\n", False),
        ("notes.md", "é\n".encode("cp1252"), False),
        ("sample.csv", None, False),
    ],
)
def test_cp1252_bytes_go_only_into_a_file_that_is_not_utf8(path, old, refused):
    files = {} if old is None else {path: old}
    patch = Patch.between(files, {path: (old or b"") + "# für\n".encode("cp1252")})
    with pytest.raises(PatchError, match="not UTF-8") if refused else nullcontext():
        check_encodings(patch, files)


@pytest.mark.parametrize(
    "counts", ["-1,1 +1,1", "-1,2 +1,2", "-1,3 +1,3", "-1,4 +1,4", "-1,0 +1,0"]
)
def test_wrong_counts_never_lose_a_change(counts):
    diff = f"{HEAD}@@ {counts} @@\n-1\n+a\n-2\n+b\n--- a/n.py\n+++ b/n.py\n@@ -1 +1 @@\n-1\n+c\n"
    assert after(diff, {"m.py": "1\n2\n", "n.py": "1\n"}) == {"m.py": "a\nb\n", "n.py": "c\n"}


def test_a_stray_space_before_the_first_header_is_dropped():
    diff = f" {HEAD}@@\n-1\n+a\n--- a/n.py\n+++ b/n.py\n@@\n-1\n+c\n"
    assert after(diff, {"m.py": "1\n", "n.py": "1\n"}) == {"m.py": "a\n", "n.py": "c\n"}


def test_hunks_may_come_in_any_order_and_share_context():
    diff = f"{HEAD}@@\n 2\n-3\n+c\n@@\n-1\n+a\n 2\n"
    assert after(diff, {"m.py": "1\n2\n3\n"}) == {"m.py": "a\n2\nc\n"}


def test_a_bom_and_a_missing_last_newline_stay_though_the_patch_lacks_them():
    assert after(f"{HEAD}@@\n-1\n+a\n 2\n-3\n+c\n", {"m.py": "\ufeff1\n2\n3"}) == {
        "m.py": "\ufeffa\n2\nc"
    }
    assert after(f"{HEAD}@@\n 1\n+2\n", {"m.py": "1"}) == {"m.py": "1\n2\n"}


TWINS = "x\n" + "".join(f"{n}\n" for n in range(19)) + "x\n"


@pytest.mark.parametrize("stated, line", [(1, 1), (3, 1), (21, 21), (19, 21)])
def test_a_line_number_picks_among_equal_matches(stated, line):
    result = after(f"{HEAD}@@ -{stated} +{stated} @@\n-x\n+y\n", {"m.py": TWINS})
    assert result["m.py"].splitlines().index("y") + 1 == line


@pytest.mark.parametrize("header", ["@@", "@@ -10 +10 @@", "@@ -500 +500 @@"])
def test_equal_matches_are_never_guessed(header):
    with pytest.raises(PatchError, match="fits equally at lines 1, 21"):
        after(f"{HEAD}{header}\n-x\n+y\n", {"m.py": TWINS})


@pytest.mark.parametrize(
    "diff, cause",
    [
        (" \n", "is empty"),
        ("I could not fix it.", "holds no `---`"),
        ("5c5\n< a\n---\n> b\n", "default format"),
        ("*** m.py\n--- m.py\n***************\n", "context diff"),
        ("*** Begin Patch\n*** Update File: m.py\n@@\n-a\n+b\n*** End Patch\n", "Begin Patch"),
        (DIFF.replace("\n", "\\n"), "JSON string"),
        (b"\x1f\x8b\x08", "compressed"),
        (f"@@ -3,5 +3,5 @@\n{BODY}", "names no file"),
        (HEAD, "holds no change"),
        (HEAD + BODY, "holds no change"),
        (f"{HEAD}@@@ -1 -1 +1 @@@\n", "combined diff"),
        (f"{HEAD}@@\n+x\n", "does not say where"),
        (DIFF + f"@@\n{BODY}", "Two hunks change line 5"),
        (DIFF.replace("s = 1", "s = 2"), "expects '    s = 2' where line 5 has '    s = 1'"),
        (f"{HEAD}@@\n-def totl(xs):\n+x\n", "line 4 has 'def total"),
        (DIFF.replace("-    ", "-\t"), "only tabs or spaces differ"),
        (DIFF.encode("latin-1"), "another encoding"),
        (DIFF + " more\n-and more\n", "after the file's last line"),
        (DIFF + DIFF, "already applied"),
        (DIFF.replace("m.py", "src/m.py"), "not a file in the directory; did it mean m.py"),
        ("--- /dev/null\n+++ b/m.py\n@@\n+x\n", "creates m.py, which exists"),
        ("--- /dev/null\n+++ b/m.py/x\n@@\n+x\n", "both a file and a directory"),
        ("--- a/m.py\n+++ /dev/null\n@@\n-import os\n", "more lines than it shows"),
        ("Only in new: extra.py\n" + DIFF, "diff -ruN"),
        (lambda: b"x" * (MAX_PATCH_BYTES + 1), "limit of 8 MB"),
    ],
)
def test_an_unusable_patch_gets_its_cause(diff, cause):
    with pytest.raises(PatchError, match=re.escape(cause)) as caught:
        after(diff() if callable(diff) else diff, {"m.py": OLD})
    assert not isinstance(caught.value, UnsafePatch)


@pytest.mark.parametrize(
    "path",
    [
        *("b/../x", "b/p/../../x", "/etc/x", "C:\\x", "b/..\\x", '"b/\\056\\056/x"', '"b/a\\000b"'),
        *("b/.git/config", "b/./.GIT/x", "b/p/.git", "b/.git. /x", "b/GIT~1/x", "b/.g\u200cit/x"),
        *("b/.git::$INDEX_ALLOCATION/x", "b/" + "x" * 300),
    ],
)
def test_unsafe_paths_are_refused(path):
    with pytest.raises(UnsafePatch):
        after(f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+x\n", {})


@pytest.mark.parametrize("path", [".gitignore", ".github/x.yml", "a..b/c", "p.git/x"])
def test_paths_that_only_look_unsafe_are_read(path):
    assert after(f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n", {}) == {path: "x\n"}


@pytest.mark.parametrize(
    "fields, cause",
    [
        ("new file mode 120000\n", "symlink"),
        ("index 1234567..89abcde 120000\n", "symlink"),
        ("index 1234567..89abcde 160000\n", "submodule"),
        ("old mode 100644\nnew mode 100755\n", "mode"),
        ("new file mode 100755\n", "mode"),
        ("index 1234567..89abcde\nGIT binary patch\nliteral 1\n", "binary"),
        ("Binary files a/m.py and b/m.py differ\n", "binary"),
        ("rename from m.py\nrename to ../m.py\n", "leaves the directory"),
        ("copy from ../secret\ncopy to n.py\n", "leaves the directory"),
    ],
)
def test_what_contents_cannot_carry_is_refused(fields, cause):
    with pytest.raises(UnsafePatch, match=cause):
        after(f"{DIFF}diff --git a/m.py b/m.py\n{fields}", {"m.py": OLD})


def test_a_patch_from_the_root_may_not_reach_past_the_subdirectory():
    diff = DIFF.replace("m.py", "lib/m.py") + DIFF
    with pytest.raises(UnsafePatch, match=r"m\.py leaves the directory lib/"):
        after(diff, {"m.py": OLD}, "lib/")


@pytest.mark.parametrize(
    "diff, cause",
    [
        ("--- /dev/null\n+++ b/link/x\n@@\n+x\n", "symlink"),
        ("--- /dev/null\n+++ b/link\n@@\n+x\n", "symlink"),
        ("diff --git a/run b/go\nrename from run\nrename to go\n", "executable"),
    ],
)
def test_a_snapshot_s_links_and_modes_count(tmp_path, diff, cause):
    root = write_files(tmp_path / "project", {"run": ""})
    (root / "run").chmod(0o755)
    (root / "link").symlink_to("..")
    with pytest.raises(UnsafePatch, match=cause):
        read_patch(diff.encode(), take_snapshot(root, tmp_path / "runs" / "1"))


def test_parse_diff_gives_hunks_that_are_not_yet_located():
    (diff,) = parse_diff(f"{HEAD}@@ -7,9 +7,9 @@\n a\n-b\n+c\n@@\n-d\n\\ No newline\n".encode())
    assert (diff.path, diff.kind) == ("m.py", "edit")
    assert [(hunk.line, hunk.old, hunk.new) for hunk in diff.hunks] == [
        (7, [b"a\n", b"b\n"], [b"a\n", b"c\n"]),
        (None, [b"d"], []),
    ]
    assert parse_diff(b"No diff here.") == []

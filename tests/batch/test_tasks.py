import pytest

from repairer.batch.tasks import MAX_FILE_BYTES, given_settings, read_tasks
from repairer.batch.transfer import BatchTask
from repairer.publish.options import Publishing
from repairer.stops import Stop

TWO = '{"id": "é", "repo": "a"}\n\n# a comment\n{"id": 2, "repo": "git@host:b.git", "ref": "v1"}\n'


@pytest.fixture
def read(tmp_path):
    def read(content, defaults=None):
        file = tmp_path / "tasks.jsonl"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tasks(file, defaults or {})

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_reads_a_file_however_it_was_saved(read, tmp_path, encoding, ending):
    assert read(TWO.replace("\n", ending).encode(encoding)) == [
        BatchTask("é", str(tmp_path / "a")),
        BatchTask("2", "git@host:b.git", "v1"),
    ]


def test_a_line_overrides_the_defaults_but_only_adds_protection(read, tmp_path):
    (tmp_path / "bug.md").write_text("It is wrong.")
    defaults = given_settings({"seed": "1", "protect": ("a",)}, {"REPAIRER_MAX_DEPTH": "2"})
    (task,) = read(
        '{"id": "a", "repo": "a", "test_args": "-k \'x y\'", "issue": "bug.md", "protect": ["b"],'
        ' "settings": {"max-depth": 3}}',
        defaults,
    )
    assert task.settings == {
        "seed": 1,
        "max_depth": 3,
        "protect": ("b", "a"),
        "issue": "It is wrong.",
        "test_args": ("-k", "x y"),
    }


def test_a_line_says_where_its_own_patch_goes(read, tmp_path):
    (task,) = read(
        '{"id": "a", "repo": "a", "pr": false, "remote": "./b.git", "settings": {"base": "v2"}}',
        {"pr": True, "push": True, "committed": True, "base": "main", "seed": 1},
    )
    assert task.publishing == Publishing(push=True, remote=str(tmp_path / "b.git"), base="v2")
    assert (task.committed, task.settings) == (True, {"seed": 1})


@pytest.mark.parametrize(
    ("line", "task_id", "said"),
    [
        ('{"id": "b", "repo": "a",}', "line 2", "not JSON"),
        ('"a"', "line 2", "not a JSON object"),
        ('{"repo": "a"}', "line 2", 'needs an "id"'),
        ('{"id": "a", "repo": "a"}', "line 2", "on line 1 too"),
        ('{"id": "b"}', "b", 'no "repo"'),
        ('{"id": "b", "repo": "a", "ref": 1.10}', "b", "must be text"),
        ('{"id": "b", "repo": "a", "max_secs": 1}', "b", "did you mean max-seconds"),
        ('{"id": "b", "repo": "a", "runs_dir": "x"}', "b", "--runs-dir"),
        ('{"id": "b", "repo": "a", "pr": "no"}', "b", "true or false"),
        ('{"id": "b", "repo": "a", "ref": "v1", "apply": true}', "b", "temporary clone"),
    ],
)
def test_a_bad_line_is_one_bad_task(read, line, task_id, said):
    good, bad = read(f'{{"id": "a", "repo": "a"}}\n{line}')
    assert (good.id, bad.id) == ("a", task_id)
    assert bad.stop.message.startswith("Line 2 of tasks.jsonl") and said in bad.stop.message


@pytest.mark.parametrize(
    ("content", "said"),
    [("\n", "no task"), ('[\n {"id": 1}]', "not JSON Lines"), (b'{"id": "\xe9"}', "not UTF-8")],
)
def test_an_unusable_file_is_refused(read, content, said):
    with pytest.raises(Stop, match=said):
        read(content)


def test_a_file_over_the_size_limit_is_refused(read):
    with pytest.raises(Stop, match="over the limit of 32 MB; split it"):
        read(TWO.encode().ljust(MAX_FILE_BYTES + 1))

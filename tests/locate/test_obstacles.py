from repairer.guard.guard import Guard
from repairer.locate.evidence import Evidence, FailingTest
from repairer.locate.obstacles import Obstacle, ObstacleKind, find_obstacle
from repairer.locate.rank import rank_suspects
from repairer.patch.patch import Patch, PatchedFiles
from repairer_sandboxes.messages import Failure, Frame

TEST = "tests/test_shop.py"
SHOP = "LIMIT = 5\ndef total(n):\n    return n + 1\n"


def obstacle(body, ran=(), kind="AssertionError", shop=SHOP, frames=(), **options):
    files = {"shop.py": shop.encode(), TEST: f"def test_it():\n    {body}\n".encode()}
    guard = Guard(files, test_files=[TEST], **options)
    failure = Failure(kind, "", (Frame(TEST, 2, "test_it"), *frames))
    lines = {TEST: frozenset({2})} | ({"shop.py": frozenset(ran)} if ran else {})
    evidence = Evidence(
        PatchedFiles(files, Patch()),
        (FailingTest(f"{TEST}::test_it", failure, lines),),
        guard.editable,
        imported={"shop.py": frozenset({1, 2})},
    )
    return find_obstacle(evidence, rank_suspects(evidence), guard)


def test_an_ordinary_bug_has_no_obstacle():
    assert obstacle("assert total(1) == 1", ran=[3]) is None
    assert obstacle("assert LIMIT == 6") is None


def test_names_the_protected_file_that_is_likeliest_at_fault():
    found = obstacle("assert total(1) == 1", ran=[3], protect=["shop.py"])
    assert (found.kind, found.path) == (ObstacleKind.PROTECTED_FILE, "shop.py")
    assert "matches --protect" in found.reason


def test_names_the_test_file_in_which_every_failure_arises():
    for found in (obstacle("assert 1 == 2"), obstacle("total(1) + typo", [3], "NameError")):
        assert (found.kind, found.path) == (ObstacleKind.RAISED_IN_TESTS, TEST)
        assert f"--allow-edit {TEST}" in found.reason


def test_a_failing_fixture_is_named_though_the_test_would_call_the_project():
    source = "def cart():\n    return {}['key']\ndef test_it(cart):\n    assert total(cart)\n"
    files = {"shop.py": SHOP.encode(), TEST: source.encode()}
    guard = Guard(files, test_files=[TEST])
    failure = Failure("KeyError", "'key'", (Frame(TEST, 2, "cart"),))
    failing = (FailingTest(f"{TEST}::test_it", failure, {TEST: frozenset({2})}),)
    evidence = Evidence(PatchedFiles(files, Patch()), failing, guard.editable)
    found = find_obstacle(evidence, rank_suspects(evidence), guard)
    assert found.kind is ObstacleKind.RAISED_IN_TESTS


def test_a_test_file_that_may_be_edited_is_no_obstacle():
    assert obstacle("assert 1 == 2", allow_edit=[TEST]) is None


def test_names_a_suspect_file_that_only_repairer_cannot_parse():
    shop = SHOP + "syntax from the future\n"
    found = obstacle("assert total(1) == 1", ran=[3], shop=shop)
    assert found == Obstacle(ObstacleKind.UNPARSED_FILE, "shop.py")
    frames = [Frame("shop.py", 4, "")]
    assert obstacle("import shop", kind="SyntaxError", shop=shop, frames=frames) is None


def test_a_failure_with_no_clue_has_no_suspects():
    files = {"shop.py": SHOP.encode()}
    guard = Guard(files)
    failing = (FailingTest("make test", Failure("Command", "exit status 2")),)
    evidence = Evidence(PatchedFiles(files, Patch()), failing, guard.editable)
    found = find_obstacle(evidence, rank_suspects(evidence), guard)
    assert found == Obstacle(ObstacleKind.NO_SUSPECTS)

from repairer.record.runs import list_runs
from repairer.stops import StopReason
from tests.tui.records import repaired, searching
from tests.tui.user import LARGE, watching


async def test_finished_run_shows_tree_whole_diff_and_stop_with_no_key_pressed():
    async with watching(repaired(confidence="low", warnings=("Another patch passes.",))) as user:
        await user.sees(
            "Patch accepted", "low confidence", "Another patch passes.", "★ #13", "▲ #10"
        )
        await user.sees("item.price * item.quantity", "amount >= FREE_SHIPPING")
        await user.sees("time 3.1s/1m", "cost $0.21/$2.00", "candidates 11/100", "3.9/s", "█ 2/2")


async def test_unrepaired_run_opens_on_its_best_node(run):
    record = run.stop(StopReason.TIME_BUDGET, "Raise --max-seconds.")
    async with watching(record) as user:
        await user.sees("the time budget is spent", "Raise --max-seconds.", "price * item.quantity")
        assert user.selected == 10


async def test_keys_move_open_a_fold_and_return_to_the_best():
    async with watching(repaired()) as user:
        await user.press("j", "down", "k")
        assert user.selected == 11
        await user.press("end", "right", "right")
        assert user.selected == 7
        await user.press("left", "left")
        await user.misses("#7 ")
        await user.press("home", "left")
        await user.misses("#10")
        await user.press("b")
        await user.sees("★ #13")
        assert user.selected == 13


async def test_mouse_selects_opens_folds_switches_tabs_and_presses_keys():
    async with watching(repaired(), LARGE) as user:
        await user.clicks("shop/cart.py:8")
        await user.clicks("#3 total")
        await user.sees("Regressed", "test_empty")
        await user.clicks("Why")
        await user.sees("no gain", "swap operator")
        await user.clicks("help")
        await user.sees("jump to the best node")


async def test_filter_keeps_matches_with_their_ancestors_until_it_is_cleared():
    async with watching(repaired()) as user:
        await user.press("/", *"syntax", "enter")
        await user.sees("1 of 14 nodes match", "#10", "#11")
        assert "#13" not in user.screen
        assert user.selected == 11
        await user.press("escape")
        await user.sees("#13")
        assert user.selected == 11


async def test_diff_switches_between_the_original_and_the_parent():
    async with watching(repaired()) as user:
        await user.press("d")
        await user.sees("against its parent", "+1 -1", "amount >= FREE")
        await user.press("d")
        await user.sees("against the original", "+2 -2")


async def test_enter_enlarges_a_pane_and_every_view_is_reached_on_a_small_screen():
    async with watching(repaired()) as user:
        await user.press("2", "enter")
        await user.sees("Stages", "control", "test_subtotal[two]")
        assert "Tree" not in user.screen
        await user.press("3")
        await user.sees("the only patch that passes")
        await user.press("4")
        await user.sees("One test still fails", "read_file")
        await user.press("5")
        await user.sees("█ 1.00 10")
        await user.press("6")
        await user.sees("docker, 2 jobs")
        await user.press("escape")
        await user.sees("Tree")


async def test_selection_survives_any_resize():
    async with watching(repaired(), LARGE) as user:
        await user.press("j", "5", "enter")
        for size in ((80, 24), (20, 6), (1, 1), (200, 20), (70, 60)):
            await user.pilot.resize_terminal(*size)
        await user.sees("Tree", "amount >>= FREE", "invalid syntax")
        assert user.selected == 11


async def test_picker_opens_another_run(tmp_path):
    searching("runs/a-first").stop(StopReason.FRONTIER_EMPTY, "Give it a model.")
    record = repaired("runs/b-second")
    async with watching(record, others=list_runs(tmp_path / "runs")) as user:
        await user.sees("o runs", "Patch accepted")
        await user.press("o")
        await user.sees("frontier empty", "a-first")
        await user.press("j", "enter")
        await user.sees("Give it a model.")


async def test_replay_starts_from_nothing_steps_and_ends_on_the_result():
    async with watching(repaired()) as user:
        await user.press("r", " ")
        await user.sees("paused")
        assert "Patch accepted" not in user.screen
        replay = user.app.run_screen.event_source.replay
        position = replay.position
        await user.press(".")
        assert position < replay.position <= position + 2
        await user.press("plus")
        await user.sees("1/4x")
        await user.press("e")
        await user.sees("Patch accepted", "#13 against")


async def test_replay_plays_to_the_end_by_itself():
    async with watching(repaired(), replay=True) as user:
        await user.sees("▶ replay")
        await user.press(*["plus"] * 7)
        await user.sees("Patch accepted")

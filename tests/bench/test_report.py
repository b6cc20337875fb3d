from types import SimpleNamespace

import pytest

from repairer.bench import report
from repairer.bench.report import single_drafts


def test_a_rate_has_wilsons_interval():
    assert report.estimate_rate([1] * 8 + [0] * 2) == report.Estimate(0.8, 0.4902, 0.9433)


def test_a_gain_is_paired_and_needs_many_tasks_to_be_clear():
    def gain(number):
        return report.paired_gain(
            dict.fromkeys(range(number + 1), 1), dict.fromkeys(range(number), 0)
        )

    assert gain(2).low < 0 < gain(30).low < gain(30).value == 100
    assert gain(0) is None


def test_votes_gain_nothing_on_a_task_that_no_draft_solves():
    trials = [
        SimpleNamespace(task="easy", seed=0, drafts=(True,)),
        SimpleNamespace(task="easy", seed=0, drafts=(True, True, True, True, False)),
        SimpleNamespace(task="hard", seed=0, drafts=(False,) * 5),
    ]
    drafts = single_drafts(trials)
    assert (drafts.number, drafts.p.value) == (10, 0.4)
    assert drafts.votes[0].k == 3
    assert drafts.votes[0].majority == pytest.approx(0.896 / 2)
    assert drafts.votes[0].any == pytest.approx(0.992 / 2)

"""Work is counted in characters parsed, which other load on the machine does not change."""

from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import pytest

from repairer.guard.guard import Guard
from repairer.locate.evidence import Suspects
from repairer.propose.templates import proposer, rewriting
from repairer.python.source import parse
from repairer.record.events import SuspectLine
from repairer_sandboxes.cancel import Cancel, Cancelled
from tests.propose.templates.findings import findings, patched

HEAD = "def f(total):\n    if total > 50:\n        return 0\n"
LARGE = {
    "sum": "return 5" + " + 0" * 1500,
    "clauses": "return total" + "".join(f" or total == {n}" for n in range(1500)),
    "list": f"return {list(range(6000))}",
    "nesting": "return " + "abs(" * 90 + "total" + ")" * 90,
    "chain": "return total" + ".strip()" * 600,
    "function": "v0 = 1" + "".join(f"\n    v{n + 1} = v{n} + {n}" for n in range(500)),
}


@pytest.mark.parametrize("kind", LARGE)
def test_large_code_does_not_hold_up_a_small_repair_beside_it(kind, monkeypatch):
    parsed = []
    monkeypatch.setattr(rewriting, "parse", lambda text: parsed.append(len(text)) or parse(text))
    found = findings(f"{HEAD}    {LARGE[kind]}\n")
    first = list(islice(proposer.proposals(found), 20))
    (repair,) = (p for p in first if b"total >= 50" in patched(found, p))
    assert sum(parsed) < 1_000_000
    assert not Guard(found.evidence.files.original).inspect(repair.patch).refusals


def test_the_suspect_row_of_a_large_table_is_edited_first():
    found = findings("TABLE = [\n" + "".join(f"    ({n}, True),\n" for n in range(3000)) + "]\n")
    suspects = Suspects((SuspectLine("m.py", 2500, 1), SuspectLine("m.py", 1, 0.1)))
    first = islice(proposer.proposals(replace(found, suspects=suspects)), 300)
    assert any(b"(2498, False)" in patched(found, proposal) for proposal in first)


def test_a_cancelled_request_does_not_wait_for_a_candidate(monkeypatch):
    monkeypatch.setattr(proposer, "_PAUSE_AFTER_CPU_SECONDS", -1)
    cancel = Cancel()
    cancel.set()
    request = SimpleNamespace(
        node=SimpleNamespace(id=0), examine=lambda node: findings(HEAD), cancel=cancel
    )
    with pytest.raises(Cancelled):
        proposer.TemplateProposer().propose(request)

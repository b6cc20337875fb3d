"""A second look is taken when the search can afford it."""

from repairer.patch.model import Patch
from repairer.record.events import NodeProposed
from repairer.record.nodes import Node
from repairer.record.verdict import Score, Verdict
from repairer.search.unsettled import Unsettled
from repairer.verify.trial import Care

ROOT = Node(NodeProposed(0, 0, "", "", Patch(), ""), None, 0)


def node(fixed=0):
    verdict = Verdict((), Score(fixed), unsettled=True)
    return Node(NodeProposed(1, 0, "templates", "", Patch(), ""), ROOT, 1, verdict=verdict)


def test_a_hang_is_waited_for_only_late_or_when_nothing_else_is_left():
    unsettled = Unsettled([hanging := node()])
    assert unsettled.next(1, idle=False) is None
    assert unsettled.next(4, idle=False).care is Care.GLANCE
    unsettled.add(hanging, glanced=True)
    assert unsettled.next(5, idle=False) is None
    look = unsettled.next(5, idle=True)
    assert (look.node, look.care) == (hanging, Care.SETTLE)
    unsettled.put_back(look)
    assert unsettled.next(30, idle=False).node is hanging


def test_a_gain_that_ran_out_of_time_goes_first_but_cannot_take_all_the_time():
    unsettled = Unsettled([node(), promising := node(fixed=1), node(fixed=1)])
    look = unsettled.next(0.5, idle=False)
    assert (look.node, look.care) == (promising, Care.SETTLE)
    unsettled.charge(look, 5)
    assert unsettled.next(6, idle=False).care is Care.GLANCE

import threading

from repairer_sandboxes.cancel import Cancel


def test_a_block_does_not_end_while_its_unblocking_is_under_way():
    cancel, begun, moved_on, order = Cancel(), threading.Event(), threading.Event(), []

    def unblock():
        begun.set()
        moved_on.wait(0.1)
        order.append("unblocked")

    canceller = threading.Thread(target=cancel.set)
    with cancel.calling(unblock):
        canceller.start()
        begun.wait()
    order.append("the next request")
    moved_on.set()
    canceller.join()
    assert order == ["unblocked", "the next request"]

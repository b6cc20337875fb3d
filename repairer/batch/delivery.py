"""What is still to be done with a search's patch, and the caller's part in that."""

from pathlib import Path

from msgspec.structs import replace

from repairer.batch.orders import BatchTask, Outcome
from repairer.batch.sources import is_cloned
from repairer.publish.finished import load_finished
from repairer.run.applying import apply_run
from repairer.stops import Stop


def needs_publishing(order: BatchTask, searched: Outcome) -> bool:
    if not order.publishing:
        return False
    has_news = bool(searched.result.patch_file) or order.publishing.comment
    return searched.undelivered or (
        has_news and searched.published_as != order.publishing_fingerprint
    )


def is_delivered(order: BatchTask, searched: Outcome) -> bool:
    return not (
        searched.undelivered or needs_publishing(order, searched) or _to_apply(order, searched)
    )


def without_worker(order: BatchTask, searched: Outcome) -> Outcome:
    """The rest of a task that has nothing to publish."""
    result = searched.result
    if searched.undelivered:
        result = load_finished(Path(str(result.record))).result
    return concluded(order, replace(searched, result=result, spent_usd=0.0, undelivered=False))


def concluded(order: BatchTask, outcome: Outcome) -> Outcome:
    """The caller applies, since a worker may have had only a copy."""
    result = outcome.result
    if result.patch_file and is_cloned(order) and not order.publishing:
        advice = f"apply it with `repairer apply {result.run_id} --to CHECKOUT`"
        return replace(outcome, result=replace(result, message=f"The patch is verified; {advice}."))
    if not _to_apply(order, outcome):
        return outcome
    try:
        done = apply_run(Path(str(result.record)))
    except Stop as stop:
        message = f"{stop.message} The verified patch is in {result.patch_file}."
        result = replace(result, stop_reason=stop.reason, message=message)
        result = replace(result, patch_file=None, confidence=None)
        return replace(outcome, result=result, undelivered=True)
    advice = result.message if result.url else "Review it, then commit it."
    return replace(outcome, result=replace(result, message=f"{done} {advice}"), applied=True)


def _to_apply(order: BatchTask, outcome: Outcome) -> bool:
    return order.apply and bool(outcome.result.patch_file) and not outcome.applied

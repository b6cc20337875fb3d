"""One-line descriptions of what a node changes."""

from repairer.record.state import Node
from repairer.text import one_line


def edit_of(node: Node, limit: int = 100) -> str:
    """Return the summary and location of the node's own edit on one line."""
    place = f" at {node.proposed.location}" if node.proposed.location else ""
    return one_line(node.proposed.summary, limit) + place


def all_edits_of(node: Node, limit: int = 100) -> str:
    """Describe the node's whole patch, with the edits that it builds on. `limit` is for each."""
    return "; then ".join(edit_of(s, limit) for s in node.steps() if not s.is_form_of_parent)

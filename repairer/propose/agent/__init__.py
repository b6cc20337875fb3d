"""The user's own coding agent as a proposer."""

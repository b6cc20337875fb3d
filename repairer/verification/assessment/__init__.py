"""Gathers the evidence for and against a patch that passes the tests. Start at `assessor`."""

"""Searches for a patch that makes failing tests pass, and verifies it in a sandbox."""

__version__ = "0.1.0"

"""Turning a verified patch into a branch, a pull request or a comment."""

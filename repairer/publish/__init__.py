"""Publishes a verified patch as a branch, a pull request or a comment."""

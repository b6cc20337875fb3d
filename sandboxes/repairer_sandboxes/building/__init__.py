"""Builds a test environment from what a project declares, in a sandbox."""

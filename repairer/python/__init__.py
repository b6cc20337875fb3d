"""Parsing and analysis of Python source files."""

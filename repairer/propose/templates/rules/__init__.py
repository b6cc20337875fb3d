"""The template rules, grouped by what they edit. `rule.py` explains how to write one."""

"""The rules, grouped by what they edit."""

"""Repairs without a model: general edits, tried in order of likelihood."""

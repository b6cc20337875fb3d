"""Template-based repair: general edit rules, tried in order of likelihood, with no LLM."""

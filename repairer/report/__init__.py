"""Reports made from a run's record: terminal text, Markdown and HTML."""

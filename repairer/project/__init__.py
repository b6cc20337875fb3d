"""How a project runs its tests, according to its own files. They are read, and never run."""

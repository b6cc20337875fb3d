"""Where the fault probably is."""

"""What the user asked for, from flags, variables and the repository."""

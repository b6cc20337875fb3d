"""What `import repairer` offers."""

"""Text for people, made from the record."""

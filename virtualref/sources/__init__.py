"""Finding the source files that a user names."""

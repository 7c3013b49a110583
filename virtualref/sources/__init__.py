"""Finding the files that a glob, a folder or a list names."""

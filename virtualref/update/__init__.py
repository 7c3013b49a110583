"""Changing a file table: appending files, changing the settings, and dropping labels or files."""

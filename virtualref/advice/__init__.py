"""Advice to the user: suggested settings, differences between files, and notices. It decides no value."""

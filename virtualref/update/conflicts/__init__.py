"""Deciding which file supplies a variable where several files have it at the same labels."""

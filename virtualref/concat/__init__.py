"""Placing files by label, and reconciling their differences."""

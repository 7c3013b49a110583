"""Turning the scan of a file into its labels and its record."""

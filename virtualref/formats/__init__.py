"""Scanning: finding out which arrays a file holds and where their chunks lie.

`scan.py` is the entry point, and `registry.py` lists the formats. Code in other layers never tests a format's name. It
asks `traits.py` what the format needs.
"""

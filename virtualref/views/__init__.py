"""Selecting a part of a virtual dataset without reading it."""

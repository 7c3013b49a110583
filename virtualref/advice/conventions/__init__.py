"""Conventions other than CF, for which `suggest` knows the settings without a search."""

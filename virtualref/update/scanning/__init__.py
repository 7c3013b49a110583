"""Scanning the files of one update, so that each variable has the same name in all of them."""

"""The steps by which `formats/prepare.py` applies the settings to the scan of one file."""

from virtualref.formats.format import Format

FORMAT = Format("grib", "GRIB", lambda opened: False, lambda opened: NotImplemented, version=1)

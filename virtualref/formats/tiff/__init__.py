from virtualref.formats.format import Format

FORMAT = Format("tiff", "TIFF", lambda opened: False, lambda opened: NotImplemented, version=1)

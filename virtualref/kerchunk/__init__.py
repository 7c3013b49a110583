"""Loading Kerchunk references, and finding which part of them belongs to each data file.

`files` reads the references, and `importer` turns them into an `Imported`. `check` compares that with the data files,
and `split` cuts it into one scan for each file, so that more files can be appended.

Throughout this package, the *place* of a file is its position in `Imported.sources`.
"""

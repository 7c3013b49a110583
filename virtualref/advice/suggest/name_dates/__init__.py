"""Finding the dates in the names of files, and what they are the dates of.

`patterns` finds the ways to read each date in one URL, and `dates` keeps those that fit all the files. `ranges`,
`rivals` and `completion` deal with two dates in one number, with other readings, and with fields that stand apart.

A position in a URL is counted back from its end, because the names may lie in folders of different lengths. So the
`start` of some text is a larger number than its `end`.
"""

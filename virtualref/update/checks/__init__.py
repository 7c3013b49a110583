"""The checks of what files must agree on: their structure, the values that they share, and a type that loses nothing.

A variable is *static* if it does not lie along all the combine dimensions, so that several files supply the same
values of it. A *block* is the part of a file that lies at one run of labels, and is one row of a `Placement`.
"""

"""Print the test functions that were skipped in a run of pytest, given its JUnit report."""

import sys
from xml.etree import ElementTree

skipped = set()
for case in ElementTree.parse(sys.argv[1]).iter("testcase"):
    if case.find("skipped") is None:
        continue
    name = case.get("name")
    if module := case.get("classname"):
        skipped.add(f"{module.replace('.', '/')}.py::{name.partition('[')[0]}")
    else:  # a whole module
        skipped.add(f"{name.replace('.', '/')}.py")
print("\n".join(sorted(skipped)))

"""Prints a line for each case in pytest's XML report, for the bundle's script."""

import os
import sys
from xml.etree import ElementTree

if __name__ == "__main__" and os.path.exists(sys.argv[1]):
    for case in ElementTree.parse(sys.argv[1]).iter("testcase"):
        marks = [mark for mark in case if mark.tag in ("failure", "error", "skipped")]
        name = case.get("name").replace(" ", "_")
        if not marks:
            print("passed", name)
        elif failures := [mark for mark in marks if mark.tag != "skipped"]:
            print("FAILED", name, *failures[0].get("message", "").split()[:60])
        else:
            # A whole file's reason is only in the text.
            whole_file = not case.get("classname")
            print(
                "skipped", name, *(marks[0].text if whole_file else marks[0].get("message")).split()
            )

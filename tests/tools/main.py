"""Runs a unittest module under Bazel, and reports its cases in XML as GoogleTest does."""

import os
import sys
import unittest
from xml.etree import ElementTree


class Result(unittest.TextTestResult):
    def startTestRun(self):  # noqa: N802
        self.started = []

    def startTest(self, test):  # noqa: N802
        super().startTest(test)
        self.started.append(test)


def main():
    suite = unittest.defaultTestLoader.loadTestsFromName(sys.argv[1])
    result = unittest.TextTestRunner(verbosity=2, resultclass=Result).run(suite)
    report = ElementTree.Element("testsuite", name=sys.argv[1])
    marks = {"failure": result.failures + result.errors, "skipped": result.skipped}
    for test in result.started:
        case = ElementTree.SubElement(report, "testcase", name=test.id())
        for mark, marked in marks.items():
            # A subtest names its test in test_case.
            if any(getattr(other, "test_case", other) is test for other, _ in marked):
                ElementTree.SubElement(case, mark)
    ElementTree.ElementTree(report).write(os.environ["XML_OUTPUT_FILE"])
    return 0 if result.wasSuccessful() and result.started else 1


if __name__ == "__main__":
    sys.exit(main())

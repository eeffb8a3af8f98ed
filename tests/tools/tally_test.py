"""The count that ends ./dev test."""

import tempfile
import unittest

from tools.testing import tally

PASSED = '<testcase name="a" status="run"/>'
FAILED = '<testcase name="b"><failure/><failure/></testcase>'
SKIPPED = '<testcase name="c"><skipped/></testcase>'
DISABLED = '<testcase name="d" status="notrun"/>'


def count(*events, exit_status):
    counts = tally.count(events, exit_status)
    return counts["passed"], counts["failed"], counts["skipped"]


def target(label, **payload):
    return {"id": {"targetCompleted": {"label": label}}, **payload}


class TallyTest(unittest.TestCase):
    def result(self, status, *cases):
        report = self.enterContext(tempfile.NamedTemporaryFile("w"))
        report.write(f"<testsuites><testsuite>{''.join(cases)}</testsuite></testsuites>")
        report.flush()
        outputs = [{"name": "test.xml", "uri": f"file://{report.name}"}]
        return {"id": {}, "testResult": {"status": status, "testActionOutput": outputs}}

    def test_adds_the_cases_of_all_runs(self):
        first = self.result("PASSED", PASSED, PASSED, SKIPPED)
        second = self.result("FAILED", PASSED, FAILED, FAILED, DISABLED)
        self.assertEqual(count(first, second, exit_status=3), (3, 2, 2))

    def test_run_that_fails_after_a_clean_report_is_a_failure(self):
        leaks = [self.result("FAILED", PASSED) for _ in range(2)]
        self.assertEqual(count(*leaks, exit_status=3), (2, 2, 0))

    def test_missing_or_torn_report_is_a_failure(self):
        missing = {"id": {}, "testResult": {"status": "TIMEOUT"}}
        self.assertEqual(count(missing, self.result("PASSED", "<testc"), exit_status=3), (0, 2, 0))

    def test_each_unbuilt_target_is_one_failure(self):
        events = (
            target("//:built", completed={"success": True}),
            target("//:left_out", aborted={"reason": "SKIPPED"}),
            target("//:broken", completed={}),
            target("//:broken", aborted={}),
            target("//:unanalysed", aborted={"reason": "ANALYSIS_FAILURE"}),
        )
        self.assertEqual(count(*events, exit_status=1), (0, 2, 0))

    def test_failure_of_bazel_itself_is_counted(self):
        self.assertEqual(count(self.result("PASSED", PASSED), exit_status=2), (1, 1, 0))

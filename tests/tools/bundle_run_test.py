"""The verdicts of the bundle's script, on scripts that stand in for its programs."""

import os
import select
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from tools.ship.tree import Tree

# Speaks as GoogleTest does. Its cases are those in $CASES, and do what their names say.
SUITE = r"""#!/usr/bin/env bash
skip() { printf 'suite.cc:1: Skipped\n%s\n\n[  SKIPPED ] x\n[  PASSED  ] 0 tests.\n' "$1"; exit; }
if [[ $1 == --gtest_list_tests ]]; then
  printf 'Running main() from gtest_main.cc\nSuite.\n'
  for name in $CASES; do echo "  $name  # GetParam() = 1"; done
  exit
fi
name=${2#--gtest_filter=Suite.}
echo "start $name $PEERMAP_TEST_BACKEND ${PEERMAP_TEST_REAL_GPU:-0}" >>"$TRACE"
case $name in
  Crashes) echo "last words"; kill -KILL $$ ;;
  Hangs) exec sleep 1000 ;;
  Lingers) exec sleep 1000 >"$TRACE.pipe" ;;
  ExitsEarly) exit 0 ;;
  NeedsTwo) skip "needs two GPUs" ;;
  FindsNone) skip "no CUDA device" ;;
esac
echo "end $name" >>"$TRACE"
echo "[  PASSED  ] 1 test."
"""
# Speaks as pytest and verdicts.py do. Given a whole file, it runs one case with the file's name.
PYTHON = r"""#!/usr/bin/env bash
case $* in
  -c*) exit ;;
  *verdicts.py*) exec cat "$2" ;;
  *--collect-only*)
    for name in $CASES; do echo "some_test.py::$name"; done
    [[ $CASES != *broken* ]] || exit 2
    exit ;;
esac
for argument; do
  [[ $argument == *_test.py* ]] || continue
  name=${argument##*[/:]}
  echo "start $name" >>"$TRACE"
  case $name in
    writes*) echo >"$TRACE.pipe" ;;
    reads*) read -r <"$TRACE.pipe" ;;
    crashes) kill -KILL $$ ;;
  esac
  echo "end $name" >>"$TRACE"
  report=${*: -1}
  echo "passed $name" >>"${report#--junitxml=}"
done
[[ $name != exits ]]
"""
CLI_WITHOUT_GPU = """#!/usr/bin/env bash
if [[ $* == *"--device cuda:0"* ]]; then echo "no such device"; exit 1; fi
"""


class BundleRunTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        tree = Tree(self.folder / "peermap")
        programs = {"conformance_test": SUITE, "peermap": CLI_WITHOUT_GPU, "python3": PYTHON}
        for name, text in programs.items():
            (tree.root / "bin" / name).write_text(text)
            (tree.root / "bin" / name).chmod(0o700)
        tree.archive(self.folder / "programs.tar.gz")
        shutil.copy("tools/ship/run", self.folder)

    def start(self, arguments, cases):
        return subprocess.Popen(
            [self.folder / "run", *arguments.split()],
            env={"PATH": "/usr/bin:/bin", "CASES": cases, "TRACE": self.folder / "trace"},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, run):
        """Returns the exit status and the last line."""
        self.output, _ = run.communicate(timeout=60)
        return run.returncode, self.output.splitlines()[-1]

    def run_bundle(self, arguments, cases=""):
        return self.finish(self.start(arguments, cases))

    def trace(self):
        return (self.folder / "trace").read_text().splitlines()

    def test_skip_for_want_of_a_second_gpu_is_listed(self):
        result = self.run_bundle("cuda", "Works NeedsTwo")
        self.assertEqual(result, (0, "1 passed, 0 failed, 1 skipped"))
        self.assertIn("skipped cuda Suite.NeedsTwo (needs two GPUs)", self.output)

    def test_other_skip_fails_on_the_gpu_but_not_on_the_host(self):
        result = self.run_bundle("host cuda", "FindsNone")
        self.assertEqual(result, (1, "0 passed, 1 failed, 1 skipped"))
        self.assertEqual(self.trace(), ["start FindsNone host 0", "start FindsNone cuda 1"])

    def test_crash_and_early_exit_fail_their_cases_alone(self):
        result = self.run_bundle("cuda --logs kept", "Crashes ExitsEarly Works")
        self.assertEqual(result, (1, "1 passed, 2 failed, 0 skipped"))
        self.assertIn("last words", self.output)
        self.assertRegex((self.folder / "kept/cuda.log").read_text(), "(?s)last words.*PASSED")

    def test_hang_is_ended(self):
        result = self.run_bundle("cuda --timeout=1", "Hangs")
        self.assertEqual(result, (1, "0 passed, 1 failed, 0 skipped"))
        self.assertIn("over 1 s", self.output)

    def test_interruption_ends_the_running_case_and_reports_the_finished_ones(self):
        os.mkfifo(self.folder / "trace.pipe")
        run = self.start("cuda host --jobs 1", "Works Lingers Later")
        # It stays open for as long as the case runs.
        pipe = self.enterContext((self.folder / "trace.pipe").open())
        run.terminate()
        self.assertEqual(self.finish(run), (2, "run: interrupted in cuda"))
        self.assertIn("\n1 passed, 0 failed, 0 skipped\n", self.output)
        self.assertRegex(self.output, "stopped cuda .*Suite.Lingers")
        self.assertEqual(select.select([pipe], [], [], 30)[0], [pipe])
        self.assertEqual(self.trace()[-1], "start Lingers cuda 1")

    def test_case_that_needs_the_gpu_alone_runs_after_the_others(self):
        result = self.run_bundle("cuda --jobs 3", "FreesAlone A B C D E")
        self.assertEqual(result, (0, "6 passed, 0 failed, 0 skipped"))
        self.assertEqual(self.trace()[-2:], ["start FreesAlone cuda 1", "end FreesAlone"])

    def test_vllm_cases_run_in_parallel_and_those_that_sleep_afterwards(self):
        # Each of the two cases waits at the pipe for the other.
        os.mkfifo(self.folder / "trace.pipe")
        result = self.run_bundle("vllm --jobs 3 --timeout 5", "a_alone writes[x] b_alone reads[x]")
        self.assertEqual(result, (0, "5 passed, 0 failed, 0 skipped"))
        last = ["start a_alone", "end a_alone", "start b_alone", "end b_alone"]
        self.assertEqual(self.trace()[-4:], last)

    def test_vllm_case_that_crashes_is_named_and_the_others_run(self):
        result = self.run_bundle("vllm --jobs 1", "crashes works")
        self.assertEqual(result, (1, "2 passed, 1 failed, 0 skipped"))
        self.assertIn("FAILED vllm vllm_tokens crashes", self.output)

    def test_vllm_cases_that_cannot_be_listed_run_as_a_whole_file(self):
        for cases in ("", "works broken"):
            self.assertEqual(self.run_bundle("vllm", cases), (0, "2 passed, 0 failed, 0 skipped"))
            self.assertEqual(self.trace()[-1], "end vllm_tokens_test.py")

    def test_pytest_that_fails_without_a_failed_case_fails(self):
        self.assertEqual(self.run_bundle("vllm", "exits"), (1, "2 passed, 1 failed, 0 skipped"))

    def test_each_python_file_runs_once(self):
        self.assertEqual(self.run_bundle("python-expandable"), (0, "5 passed, 0 failed, 0 skipped"))

    def test_programs_may_not_fall_back_to_the_host(self):
        result = self.run_bundle("demo doctor bench")
        self.assertEqual(result, (1, "0 passed, 3 failed, 0 skipped"))

    def test_missing_suite_fails(self):
        self.assertEqual(self.run_bundle("contract"), (1, "0 passed, 1 failed, 0 skipped"))

    def test_running_nothing_is_an_error(self):
        self.assertEqual(self.run_bundle("cuda --filter X"), (2, "run: no test case matches 'X'"))

    def test_bad_usage_is_named(self):
        for arguments, cause in (("cdua", "'cdua'"), ("--jobs 0", "--jobs"), ("--logs", "--logs")):
            status, line = self.run_bundle(arguments)
            self.assertEqual(status, 2)
            self.assertIn(cause, line)

    def test_programs_are_open_to_other_users(self):
        (self.folder / "modes").write_text('stat -c %a "$PEERMAP_TEST_CLI" "${PATH%%/peermap/*}"')
        self.run_bundle("-- bash modes")
        self.assertEqual(self.output.split(), ["755", "755"])

"""What makes clang-tidy check a file again, and what does not."""

import tempfile
import unittest
from pathlib import Path

from tools.lint import tidy, units

FILES = {
    ".clang-tidy": "",
    "environment.yml": "",
    "tools/lint/environment.yml": "",
    "python/environments/build.yml": "",
    "tools/lint/tidy.py": "",
    "a/unit.cc": '#include <vector>\n#include "a/direct.h"\n',
    "a/direct.h": '#include "beside.h"\n#include <public.h>\n#include "message.pb.h"\n',
    "a/beside.h": '#include "a/direct.h"\n',
    "a/unrelated.h": "",
    "include/public.h": "",
    "bazel-out/bin/message.pb.h": "",
}
COMMAND = "gcc -iquote . -isystem include -Ibazel-out/bin -DONE -c a/unit.cc"


class LintCacheTest(unittest.TestCase):
    def fingerprint(self, edited=None, command=COMMAND):
        """Of the unit in a new checkout."""
        root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        layout = units.Layout(root / "checkout", root / "output/execroot/peermap")
        for name, text in FILES.items():
            layout.locate(name).parent.mkdir(parents=True, exist_ok=True)
            layout.locate(name).write_text(text + ("\n" if name == edited else ""))
        return tidy.fingerprint(units.parse_unit(command.split(), layout), layout)

    def test_another_checkout_with_an_unrelated_edit_hits(self):
        self.assertEqual(self.fingerprint(), self.fingerprint("a/unrelated.h"))

    def test_edit_of_a_reached_header_or_a_setting_misses(self):
        for name in FILES.keys() - {"a/unrelated.h"}:
            with self.subTest(name):
                self.assertNotEqual(self.fingerprint(), self.fingerprint(name))

    def test_other_flags_miss(self):
        self.assertNotEqual(self.fingerprint(), self.fingerprint(command=COMMAND + " -DTWO"))

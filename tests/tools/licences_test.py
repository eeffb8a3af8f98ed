"""Packaging finds each file's licence in conda's metadata, and stops where there is none."""

import json
import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from tools.ship import licences


class LicencesTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.prefix = self.folder / "env"
        (self.prefix / "conda-meta").mkdir(parents=True)
        self.enterContext(mock.patch.dict(os.environ, PEERMAP_DEV_ENV=str(self.prefix)))

    def install(self, name, *files, cached_text=None):
        unpacked = self.folder / "cache" / name
        texts = {self.prefix / file: f"{name}'s own" for file in files}
        if cached_text:
            texts[unpacked / "info" / "licenses" / "COPYING"] = cached_text
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        about = {"name": name, "version": "1.2", "license": "MIT", "files": files}
        about["link"] = {"source": str(unpacked)}
        (self.prefix / "conda-meta" / f"{name}.json").write_text(json.dumps(about))

    def ship(self, *files):
        licences.write({licences.owner(self.prefix / file) for file in files}, self.folder / "out")

    def test_texts_come_from_the_cache_or_from_the_package(self):
        self.install("a", "lib/liba.so", cached_text="the terms")
        self.install("b", "lib/libb.so", "share/licenses/b/NOTICE")
        self.install("unused", "lib/libunused.so")
        self.ship("lib/libb.so", "lib/liba.so")
        out = self.folder / "out"
        self.assertEqual((out / "INDEX").read_text(), "a 1.2: MIT\nb 1.2: MIT\n")
        self.assertEqual((out / "a" / "COPYING").read_text(), "the terms")
        self.assertEqual((out / "b" / "NOTICE").read_text(), "b's own")

    def test_a_package_without_a_text_is_an_error(self):
        self.install("a", "lib/liba.so")
        with self.assertRaisesRegex(SystemExit, "cannot ship a: its licence is missing"):
            self.ship("lib/liba.so")

    def test_a_file_of_no_package_is_an_error(self):
        self.install("a", "lib/liba.so", cached_text="the terms")
        with self.assertRaisesRegex(SystemExit, "libstray.so is shipped, but no conda package"):
            self.ship("lib/libstray.so")

"""./dev on a machine that has no environment yet, with a stand-in for micromamba on loopback."""

import hashlib
import http.server
import shutil
import subprocess
import tempfile
import threading
import unittest
from pathlib import Path

UTILITIES = "bash cat chmod cut dirname flock mkdir mv readlink rm sed sha256sum touch uname"

# Logs its call and installs one program. A FIFO named `gate` holds it up half way, and a file named
# `broken` makes it fail there.
INSTALLER = b"""#!/usr/bin/env bash
echo "${0##*/} $*" >>"$HOME/calls"
mkdir -p "$5/bin"
if [[ -e $HOME/broken ]]; then touch "$5/debris"; exit 1; fi
if [[ -p $HOME/gate ]]; then cat "$HOME/gate"; fi
printf '#!/usr/bin/env bash\\necho hello\\n' >"$5/bin/greet"
chmod +x "$5/bin/greet"
"""


class Release(http.server.BaseHTTPRequestHandler):
    """Redirects to the file, as GitHub does."""

    def do_GET(self):
        if self.path == "/release":
            self.send_response(302)
            self.send_header("Location", "/asset")
            self.end_headers()
        elif self.path == "/asset":
            self.server.downloads += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(INSTALLER)
        else:
            self.send_error(404)


class EnvironmentTest(unittest.TestCase):
    def setUp(self):
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cache = self.home / ".cache/peermap"
        self.checkout = self.home / "checkout"
        shutil.copytree("tools/environment", self.checkout / "tools/environment")
        shutil.copy("dev", self.checkout)
        self.require("bazel=7")

        self.path = self.home / "bin"
        self.path.mkdir()
        for name in UTILITIES.split():
            self.provide(name)

        self.server = self.enterContext(http.server.HTTPServer(("127.0.0.1", 0), Release))
        self.server.downloads = 0
        threading.Thread(target=self.server.serve_forever, args=(0.01,)).start()
        self.addCleanup(self.server.shutdown)
        self.pin(INSTALLER)

    def require(self, package):
        (self.checkout / "environment.yml").write_text(
            f"channels:\n  - conda-forge\ndependencies:\n  # Build\n  - {package}\n  - buf\n"
        )

    def provide(self, name):
        if not (program := shutil.which(name)):
            self.skipTest(f"{name} is not installed")
        (self.path / name).symlink_to(program)

    def provide_installer(self, name):
        (self.path / name).write_bytes(INSTALLER)
        (self.path / name).chmod(0o755)

    def pin(self, content, path="/release"):
        url = f"http://127.0.0.1:{self.server.server_port}{path}"
        line = f"{hashlib.sha256(content).hexdigest()} {url}\n"
        (self.checkout / "tools/environment/micromamba.pin").write_text(line)

    def start(self, arguments=("exec", "greet"), **variables):
        process = subprocess.Popen(
            [self.checkout / "dev", *arguments],
            env={"HOME": self.home, "PATH": self.path, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        return self.enterContext(process)

    def assert_works(self, process):
        output, errors = process.communicate()
        self.assertEqual((process.returncode, output), (0, "hello\n"), errors)

    def assert_refuses(self, process, cause):
        output, errors = process.communicate()
        self.assertNotEqual(process.returncode, 0)
        self.assertEqual(output, "")
        self.assertIn(cause, errors)

    def calls(self):
        log = self.home / "calls"
        return log.read_text().splitlines() if log.exists() else []

    def test_fetches_micromamba_once_with_curl(self):
        self.provide("curl")
        self.assert_works(self.start())
        self.assert_works(self.start())
        self.assertEqual(len(self.calls()), 1)
        self.require("bazel=8")
        self.assert_works(self.start())
        self.assertEqual((len(self.calls()), self.server.downloads), (2, 1))

    def test_fetches_micromamba_with_wget(self):
        self.provide("wget")
        self.assert_works(self.start())
        self.assertEqual(self.server.downloads, 1)

    def test_download_with_another_sum_is_neither_run_nor_kept(self):
        self.provide("curl")
        self.pin(b"another program")
        self.assert_refuses(self.start(), f"its SHA-256 is {hashlib.sha256(INSTALLER).hexdigest()}")
        self.assertEqual(self.calls(), [])
        self.assertEqual(list(self.cache.glob("micromamba*")), [])

    def test_missing_release_is_named(self):
        self.provide("curl")
        self.pin(INSTALLER, "/gone")
        self.assert_refuses(self.start(), "cannot fetch http://127.0.0.1")

    def test_says_what_to_install_without_a_downloader(self):
        self.assert_refuses(self.start(), "install curl or wget")

    def test_prefers_the_fastest_installer_on_path(self):
        for name in ("conda", "mamba", "micromamba"):
            self.provide_installer(name)
            self.require(f"for-{name}=1")
            self.assert_works(self.start())
            self.assertRegex(
                self.calls()[-1],
                f"^{name} create .* --override-channels --channel conda-forge for-{name}=1 buf$",
            )
        self.assertEqual(self.server.downloads, 0)

    def test_half_made_environment_is_made_afresh(self):
        self.provide_installer("conda")
        (self.home / "broken").touch()
        self.assert_refuses(self.start(), "could not create the environment")
        self.assertEqual(len(list(self.cache.glob("env-*/debris"))), 1)
        (self.home / "broken").unlink()
        self.assert_works(self.start())
        self.assertEqual(list(self.cache.glob("env-*/debris")), [])

    def test_second_command_waits_for_the_first_to_create(self):
        self.provide_installer("micromamba")
        subprocess.run(["mkfifo", self.home / "gate"], check=True)
        first = self.start()
        with open(self.home / "gate", "w"):
            second = self.start()
            self.assertIn("waiting for another ./dev", second.stderr.readline())
        self.assert_works(first)
        self.assert_works(second)
        self.assertEqual(len(self.calls()), 1)

    def test_cache_path_with_a_space_is_refused(self):
        self.assert_refuses(self.start(XDG_CACHE_HOME=self.home / "my cache"), "without spaces")

    def test_checkout_path_with_a_space_is_refused(self):
        self.checkout = self.checkout.rename(self.home / "my checkout")
        self.assert_refuses(self.start(), "without spaces")

    def test_help_and_typing_errors_install_nothing(self):
        self.provide_installer("micromamba")
        self.assertIn("usage: ./dev", self.start(["help"]).communicate()[0])
        self.assert_refuses(self.start(["tset"]), "unknown command tset")
        self.assertEqual(self.calls(), [])

"""What is in the tarball, the .deb and the wheel, and building against a tree that has moved."""

import os
import re
import shutil
import sys
import zipfile

import pytest

from tests.deploy import sandbox
from tests.deploy.sandbox import run
from tools import workspace


@pytest.fixture(scope="module", params=["tarball", "deb"])
def prefix(request, scratch, dist, tree):
    if request.param == "tarball":
        return tree
    sandbox.require("dpkg-deb")
    run("dpkg-deb", "--extract", dist / "peermap.deb", scratch / "deb")
    return scratch / "deb" / "usr"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(sandbox.HERE / "projects", tmp_path / "project")


def run_with_daemon(prefix, program):
    return run(prefix / "bin" / "peermap", "run", "--", program, env={}).stdout


def commands(tree):
    text = run(tree / "bin" / "peermap", "--help").stdout
    listed = text.split("SUBCOMMANDS:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\w+)", listed, re.MULTILINE)


def test_the_demo_runs(prefix):
    run(prefix / "bin" / "peermap", "demo", "--device", "host", env={})


def test_each_package_has_every_build_of_the_mpi_layer(prefix, client):
    builds = [f"peermap/libpeermap_mpi_{abi}.so" for abi in ("abi", "mpich", "openmpi")]
    for root in (prefix, client / "peermap"):
        for name in ("libpeermap_mpi.so", "peermap/openmpi.conf", *builds):
            assert (root / "lib" / name).is_file(), root
        assert (root / "include" / "peermap_mpi.h").is_file(), root


def test_the_wheel_has_vllms_entry_point(client):
    script = (
        "from importlib.metadata import entry_points\n"
        "(found,) = entry_points(group='vllm.general_plugins')\n"
        "print(found.name, callable(found.load()))"
    )
    assert run(sys.executable, "-B", "-c", script, cwd=client).stdout == "peermap True\n"


def test_a_c_project_builds_with_pkg_config(prefix, project):
    variables = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    version = run("pkg-config", "--modversion", "peermap", env=variables).stdout
    assert version.strip() == workspace.version()
    run("make", "-C", project, f"LDFLAGS=-Wl,-rpath,{prefix}/lib", env=variables)
    assert "libpeermap.so.1" in run("patchelf", "--print-needed", project / "ping").stdout.split()
    assert run_with_daemon(prefix, project / "ping") == "it works\n"


def test_a_cmake_project_builds(prefix, project):
    build = project / "build"
    wanted = f"-DWANTED={workspace.version()};EXACT"
    run("cmake", "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", wanted)
    run("cmake", "--build", build)
    assert run_with_daemon(prefix, build / "share") == "it works\n"


@pytest.mark.parametrize(
    ("wanted", "found"), [("0.0.1", True), ("999", False), ("0...999", True), ("0...<0.1", False)]
)
def test_cmake_compares_versions(tree, tmp_path, wanted, found):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.19)\nproject(p NONE)\n"
        f"find_package(peermap {wanted} REQUIRED)\n"
    )
    result = run("cmake", ".", f"-DCMAKE_PREFIX_PATH={tree}", cwd=tmp_path, check=False)
    assert (result.returncode == 0) == found
    assert found or f"version: {workspace.version()}" in result.stderr


def test_no_text_names_the_builders_folders(prefix):
    for folder in (workspace.ROOT, workspace.cache()):
        assert run("grep", "-rIlF", f"{folder}/", prefix, check=False).stdout == ""


def test_the_examples_are_there(prefix):
    sources = [*workspace.ROOT.glob("examples/*.cc"), *workspace.ROOT.glob("examples/*.py")]
    installed = prefix / "share" / "doc" / "peermap" / "examples"
    assert {file.name for file in installed.iterdir()} == {file.name for file in sources} != set()


def test_every_link_of_the_installed_pages_resolves(prefix):
    targets = set()
    for page in (prefix / "share" / "doc" / "peermap").rglob("*.md"):
        if "licenses" in page.relative_to(prefix).parts:
            continue
        for path in re.findall(r"\]\((?!https?:)([^)#\s]+)[^)\s]*\)", page.read_text()):
            assert (page.parent / path).exists(), f"{page.name}: {path}"
            targets.add(str((page.parent / path).resolve().relative_to(prefix.resolve())))
    assert targets >= {
        "include/peermap.h",
        "share/doc/peermap/docs/internals/protocol.md",
        "share/doc/peermap/examples/halo.cc",
    }


def test_man_pages_have_every_word_of_the_help(tree):
    sandbox.require("groff")
    programs = [["peermapd"], ["peermap"], *(["peermap", name] for name in commands(tree))]
    assert ["peermap", "dump"] in programs
    for program, *arguments in programs:
        page = tree / "share" / "man" / "man1" / f"{'-'.join([program, *arguments])}.1"
        shown = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=500n", page)
        assert shown.stderr == ""
        text = run(program, *arguments, "--help", env={"PATH": str(tree / "bin")}).stdout
        words = set(re.findall(r"[\w|-]+", shown.stdout.lower()))
        assert set(re.findall(r"[\w|-]+", text.lower())) <= words, page.name


def test_the_page_of_the_settings_has_each_one_and_an_example_that_is_valid(tree, tmp_path):
    sandbox.require("groff")
    page = tree / "share" / "man" / "man5" / "peermapd.conf.5"
    shown = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=500n", page)
    assert shown.stderr == ""
    (tmp_path / "file").write_text(shown.stdout.partition("EXAMPLE\n")[2].partition("To check")[0])
    check = (tree / "bin" / "peermapd", "--check-config", "--config", tmp_path / "file")
    applied = run(*check, env={}).stdout
    assert "[tenant team-a]" in applied
    keys = set(re.findall(r"^(\S+) = ", applied, re.MULTILINE)) - {"format"}
    assert [key for key in keys if f" {key} = " not in shown.stdout] == []


STUBS = """
import os, grpc, peermap
from peermap.v1 import peermap_pb2, peermap_pb2_grpc
channel = grpc.insecure_channel("unix://" + os.environ["PEERMAP_SOCKET"])
info = peermap_pb2_grpc.PeermapServiceStub(channel).GetInfo(peermap_pb2.GetInfoRequest())
print(info.version == peermap.__version__, peermap.connect().list_names())
"""


def test_stubs_from_the_shipped_protocol_work_beside_the_wheel(prefix, client, tmp_path):
    proto = "peermap/v1/peermap.proto"
    shipped = prefix / "share" / "peermap" / "proto"
    assert (shipped / proto).read_text() == (client / proto).read_text()
    outputs = (f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}")
    run(sys.executable, "-m", "grpc_tools.protoc", f"-I{shipped}", *outputs, proto)
    program = (prefix / "bin" / "peermap", "run", "--", sys.executable, "-c", STUBS)
    assert run(*program, cwd=tmp_path, env={"PYTHONPATH": str(client)}).stdout == "True []\n"


def test_completions_know_the_subcommands(prefix):
    (bash,) = prefix.glob("share/bash-completion/completions/peermap")
    (zsh,) = prefix.glob("share/zsh/*/_peermap")
    (fish,) = prefix.glob("share/fish/vendor_completions.d/peermap.fish")
    for script, shell in ((bash, "bash"), (zsh, "zsh"), (fish, "fish")):
        assert script.read_text() == run(prefix / "bin" / "peermap", "completion", shell).stdout
    assert zsh.read_text().startswith("#compdef peermap")
    run("bash", "-c", 'source "$0" && complete -p peermap', bash)


def test_every_line_of_the_sample_settings_is_valid(tree, tmp_path):
    sample = (tree / "share" / "peermap" / "peermapd.conf").read_text()
    (tmp_path / "all.conf").write_text(re.sub(r"^#(?=\S)", "", sample, flags=re.MULTILINE))
    check = (tree / "bin" / "peermapd", "--check-config", "--config", tmp_path / "all.conf")
    assert "[tenant team-a]" in run(*check, env={}).stdout


def assert_licensed(index, has_text, *more):
    """`index` is the text of INDEX."""
    listed = {line.split()[0] for line in index.splitlines()}
    shared = ("libgrpc", "libabseil", "libprotobuf", "openssl", "spdlog", "prometheus-cpp")
    static = ("libnghttp2-static", "libprotobuf-static", "cli11", "libstdcxx", "libgcc")
    assert listed >= {*shared, *static, *more}
    assert [name for name in listed if not has_text(name)] == []


def test_the_licences_are_there(prefix):
    folder = prefix / "share" / "doc" / "peermap" / "licenses"
    assert_licensed((folder / "INDEX").read_text(), lambda name: any((folder / name).iterdir()))


def test_the_wheel_has_them_and_its_own(dist):
    folder = f"peermap-{workspace.version()}.dist-info/licenses"
    with zipfile.ZipFile(dist / "peermap.whl") as wheel:
        assert_licensed(
            wheel.read(f"{folder}/INDEX").decode(),
            lambda name: any(file.startswith(f"{folder}/{name}/") for file in wheel.namelist()),
            "nanobind",
            "dlpack",
        )

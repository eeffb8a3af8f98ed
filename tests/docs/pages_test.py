"""The snippets and links of the README and the docs. python/tests runs those in Python."""

import json
import re
import shlex
import subprocess

import pages
import pytest

from tests.surface import commands, compiler

pytest_plugins = ["conftest"]

# What the snippets take for granted. It is C as far as C's need it.
GIVEN = """
#include <cuda.h>
#include <stdio.h>
#include <string.h>
#include "peermap.h"

enum { MPI_BYTE, MPI_COMM_WORLD };
#define MPI_STATUS_IGNORE 0
int MPI_Sendrecv(const void*, int, int, int, int, void*, int, int, int, int, int, void*);
int MPI_Barrier(int);
int MPI_Abort(int, int);
void use(const void*, size_t);
int left, right;
size_t bytes;
peermap_timeout timeout;

#ifdef __cplusplus
using cudaStream_t = CUstream;
int cudaFree(void*);
#include <iostream>
#include "peermap.hpp"
using namespace std::chrono_literals;

template <typename... Any> void Elsewhere(Any&&...);
#define send Elsewhere
#define produce Elsewhere
#define consume Elsewhere
enum { CUBLAS_STATUS_SUCCESS };
template <typename... Any> int cublasSgemm(Any&&...);
void Serve(const std::vector<peermap::AttachedRange>&, std::string_view);
void Overwrite(const std::vector<peermap::AttachedRange>&);
std::vector<peermap::Buffer> Load();
std::vector<peermap::Range> RangesOf(const std::vector<peermap::Buffer>&);
peermap::Token receive();
peermap::Client client;
peermap::Token token, memory_token, event_token;
peermap::Tracked product;
peermap::View view;
cudaStream_t stream;
void *ptr, *frame, *in, *out, *edge, *handle;
size_t frame_bytes, room;
uint32_t readers;
uint64_t step;
int tag, peer;
peermap::Channel channel;
peermap::Group group;
float* sums;
size_t count, rows, row_stride;
CUgraph graph;
std::string index_text;
#define index index_text
#else
void fail(const char*);
peermap_client client;
peermap_token token;
peermap_view view;
peermap_raw raw;
peermap_reason reason;
CUdeviceptr base;
CUipcMemHandle handle;
unsigned flags;
#endif
"""


def test_every_snippet_is_of_a_language_that_some_test_takes():
    # Text is a diagram or a message. tests/deploy takes YAML.
    known = {"c", "cpp", "python", "sh", "console", "json", "ini", "yaml", "text"}
    assert [str(one) for one in pages.snippets() if one.language not in known] == []


@pytest.mark.parametrize("snippet", pages.snippets("c", "cpp"), ids=str)
def test_it_compiles(snippet):
    # Without CUDA's launch syntax, elisions and includes.
    text = re.sub(r"<<<.*?>>>|, \.\.\.|^#include.*", "", snippet.text, flags=re.M)
    # A paragraph may be another process's, and declare a name anew.
    paragraphs = text.split("\n\n")
    body = "\n{\n".join(paragraphs) + "}" * len(paragraphs)
    compiler.run(snippet.language, f"{GIVEN}\nvoid Snippet(void) {{\n{body}", "-fsyntax-only")


@pytest.mark.parametrize("snippet", pages.snippets("sh", "console"), ids=str)
def test_its_commands_and_their_flags_exist(snippet):
    script = snippet.text
    if snippet.language == "console":
        script = "\n".join(re.findall(r"^\$ (.*)", script, re.M))
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for command in re.findall(r"\./dev (\S+)", script):
        assert re.search(rf"^  {command}\b", (pages.ROOT / "dev").read_text(), re.M), command
    for call in re.findall(r"(?:^|-- )(peermapd? [^#&>|\n]*)", script, re.M):
        words = shlex.split(call.partition(" -- ")[0])
        command = " ".join(words[:2]) if words[0] == "peermap" else words[0]
        assert {word for word in words if word.startswith("--")} <= commands.flags()[command]


@pytest.mark.parametrize("snippet", pages.snippets("json"), ids=str)
def test_a_command_prints_these_fields(snippet):
    printed = commands.json_fields()[snippet.section.split()[0]]
    shown = commands.fields(json.loads(snippet.text))
    assert {field.partition(":")[0] for field in shown} <= {
        field.partition(":")[0] for field in printed
    }


@pytest.mark.parametrize("snippet", pages.snippets("ini"), ids=str)
def test_the_daemon_takes_these_settings(snippet, tmp_path):
    (tmp_path / "file").write_text(snippet.text)
    commands.run("peermapd", "--config", tmp_path / "file", "--check-config")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    page = page.resolve()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"

"""Loading safetensors checkpoints, by the call and by the command."""

import json
import os
import pty
import random
import struct
import subprocess

import pytest
from peers import here
from support import DEVICE, needs_fake_gpu, read, refused

from peermap import _programs

SIZES = {"U8": 1, "BF16": 2, "F32": 4, "I64": 8, "BOOL": 1, "F8_E4M3": 1}
NAMES = {
    "U8": "uint8",
    "BF16": "bfloat16",
    "F32": "float32",
    "I64": "int64",
    "BOOL": "bool",
    "F8_E4M3": "float8_e4m3fn",
}


def encode(header, data=b""):
    text = json.dumps(header, ensure_ascii=False).encode() if isinstance(header, dict) else header
    return struct.pack("<Q", len(text)) + text + data


def save(path, tensors):
    """`tensors` has each key's dtype, shape and bytes."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for key, (dtype, shape, content) in tensors.items():
        header[key] = entry(len(data), len(data) + len(content), shape, dtype)
        data += content
    path.write_bytes(encode(header, data))
    return path


def entry(start, end, shape=None, dtype="U8"):
    return {
        "dtype": dtype,
        "shape": [end - start] if shape is None else shape,
        "data_offsets": [start, end],
    }


def one(value):
    return {"w": ("U8", [3], bytes([value] * 3))}


def content_of(client, name):
    return {
        key: (tensor.dtype, list(tensor.shape), read(tensor) if tensor.nbytes else b"")
        for key, tensor in client.attach(name).tensors().items()
    }


def holds(client, name, tensors):
    return content_of(client, name) == {
        key: (NAMES[dtype], *rest) for key, (dtype, *rest) in tensors.items()
    }


def save_sharded(folder, shards):
    places = {}
    for number, tensors in enumerate(shards, 1):
        file = save(folder / f"model-{number:05}-of-{len(shards):05}.safetensors", tensors)
        places |= dict.fromkeys(tensors, file.name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize("seed", range(4))
def test_random_checkpoints_arrive_whole(client, name, tmp_path, seed):
    dice = random.Random(seed)
    shards = [{} for _ in range(3)]
    for number in range(40):
        dtype = dice.choice(list(SIZES))
        shape = dice.choice([[], [0, 3], [1], [7, 5], [3, 1, 11], [dice.randrange(1, 700_000)]])
        size = SIZES[dtype]
        for length in shape:
            size *= length
        shards[number % 3][f'layer.{number}.é "weight"'] = dtype, shape, dice.randbytes(size)
    save_sharded(tmp_path, shards)
    assert client.load(tmp_path, name=name, device=DEVICE).device == DEVICE
    assert holds(client, name, shards[0] | shards[1] | shards[2])


def test_a_mixture_of_very_many_experts_fits(client, name, tmp_path):
    tensors = {
        f"experts.{number}.scales": ("U8", [1], bytes([number % 251])) for number in range(70_000)
    }
    client.load(save(tmp_path / "model.safetensors", tensors), name=name, device=DEVICE)
    loaded = client.attach(name).tensors()
    assert (len(loaded), read(loaded["experts.69999.scales"])) == (70_000, bytes([69_999 % 251]))


def test_the_same_files_are_read_once_and_changed_ones_again(client, name, tmp_path, spawn):
    path = save(tmp_path / "model.safetensors", one(1))
    loaders = [spawn() for _ in range(3)]
    for loader in loaders:
        loader.start(lambda: here.client.load(tmp_path, name=name, device=DEVICE).generation)
    first = client.load(path, name=name, device=DEVICE).generation
    assert [loader.finish() for loader in loaders] == [first] * 3
    times = path.stat()
    save(path, one(2))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert client.load(tmp_path, name=name, device=DEVICE).generation == first + 1
    assert holds(client, name, one(2))


@pytest.mark.parametrize("changed", [False, True])
def test_a_load_wakes_or_replaces_a_sleeping_name(client, name, tmp_path, changed):
    path = save(tmp_path / "weights.safetensors", one(1))
    client.load(tmp_path, name=name, device=DEVICE)
    client.sleep(name)
    if changed:
        save(path, one(2))
    assert client.load(tmp_path, name=name, device=DEVICE).state == "ready"
    assert holds(client, name, one(1 + changed))


def test_the_hugging_face_cache_is_followed_and_gives_the_name(client, tmp_path):
    root = tmp_path / "models--some-org--tiny"
    for folder in ("blobs", "refs", "snapshots/abc"):
        (root / folder).mkdir(parents=True)
    save(root / "blobs/123", one(1))
    (root / "snapshots/abc/model.safetensors").symlink_to("../../blobs/123")
    (root / "refs/main").write_text("abc")
    paths = root, root / "snapshots/abc/", root / "snapshots/abc/model.safetensors"
    (info,) = {
        (one.name, one.generation) for one in (client.load(path, device=DEVICE) for path in paths)
    }
    assert info[0].partition("@GPU-")[0] == "some-org/tiny"
    assert holds(client, info[0], one(1))
    client.remove_name(info[0])


def test_an_index_as_an_editor_saves_it_and_a_long_path_are_fine(client, tmp_path):
    folder = tmp_path / ("é" * 100) / ("ü" * 100)
    folder.mkdir(parents=True)
    save_sharded(folder, [one(1)])
    index = folder / "model.safetensors.index.json"
    index.write_text(index.read_text().replace(":", ":\r\n\t"), encoding="utf-8-sig")
    (folder / "._model.safetensors").write_bytes(b"junk")
    info = client.load(folder, device=DEVICE)
    assert holds(client, info.name, one(1))
    client.remove_name(info.name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut short"),
        (encode({"w": entry(0, 4)}, b"abc"), "cut short: it has"),
        (encode({"w": entry(0, 4)})[:20], "claims a header"),
        (b"\xff" * 64, "claims a header"),
        (b"version https://example.org/spec/v1\n", "git lfs pull"),
        (b"PK\3\4" + b"\1" * 30, "zip file"),
        (encode(b"{"), "not JSON"),
        (encode(b"[]"), "not a JSON object"),
        (encode(b"[" * 1_100_000), "million lists"),
        (encode({"a": entry(0, 4), "b": entry(2, 6)}, b"abcdef"), '"a" and "b" overlap'),
        (encode({"a": entry(2, 4)}, b"abcd"), "belong to no tensor"),
        (encode({"a": entry(0, 2)}, b"abcd"), "last 2 bytes"),
        (encode({"a": entry(0, 4, [5])}, b"abcd"), "need 5 bytes"),
        (encode({"a": entry(0, 0, [1 << 62, 4, 0])}), "larger than any memory"),
        (encode({"a": entry(0, 4, [-4])}, b"abcd"), "lacks a valid"),
        (encode({"a": 7}), "lacks a valid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_leaves_the_earlier_version(client, name, tmp_path, content, cause):
    path = save(tmp_path / "model.safetensors", one(1))
    before = client.load(path, name=name, device=DEVICE)
    path.write_bytes(content)
    with refused("INVALID_ARGUMENT", f"model.safetensors: .*{cause}"):
        client.load(path, name=name, device=DEVICE)
    assert client.name_info(name).generation == before.generation
    assert holds(client, name, one(1))


def test_what_is_no_whole_checkpoint_says_why(client, name, tmp_path):
    def expect(code, cause, path=tmp_path):
        with refused(code, cause):
            client.load(path, name=name, device=DEVICE)

    expect("NOT_FOUND", "no safetensors file")
    expect("NOT_FOUND", "no such file", tmp_path / "absent")
    os.mkfifo(tmp_path / "pipe")
    expect("INVALID_ARGUMENT", "no file", tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as huge:
        huge.write(struct.pack("<Q", 200_000_000))
        huge.truncate(300_000_000)
    expect("INVALID_ARGUMENT", "limit is 100 MB", tmp_path / "huge")
    save_sharded(tmp_path, [one(1), {"v": ("F6_E2M3", [4], b"abc")}])
    expect("UNSUPPORTED", "no dtype .F6_E2M3")
    second = save(tmp_path / "model-00002-of-00002.safetensors", {})
    expect("INVALID_ARGUMENT", "lacks the tensor v")
    second.unlink()
    expect("NOT_FOUND", "shard is missing.*00002-of-00002")
    (tmp_path / "model.safetensors.index.json").unlink()
    expect("NOT_FOUND", "but no index")
    assert name not in [info.name for info in client.list_names()]


@needs_fake_gpu
def test_a_full_gpu_leaves_the_earlier_version(client, name, tmp_path):
    path = save(tmp_path / "model.safetensors", one(1))
    client.load(path, name=name, device=DEVICE)
    with path.open("wb") as file:
        file.write(encode({"w": entry(0, 1 << 40)}))
        file.truncate(file.tell() + (1 << 40))
    with refused("EXHAUSTED", "cannot allocate 1.0 TiB"):
        client.load(path, name=name, device=DEVICE)
    assert holds(client, name, one(1))


def test_the_commands_load_sleep_and_wake(client, tmp_path):
    def run(*words, **options):
        options = {"stderr": subprocess.PIPE} | options
        return subprocess.run(
            [_programs.CLI, *words], stdout=subprocess.PIPE, text=True, check=False, **options
        )

    save(tmp_path / "model.safetensors", one(1))
    terminal, far = pty.openpty()
    name = run("load", tmp_path, "--device", DEVICE, stderr=far).stdout.removesuffix("\n")
    assert b"loading: 3 B of 3 B" in os.read(terminal, 1000)
    assert name.startswith(str(tmp_path.resolve()))
    attachment = client.attach(name)
    refusal = run("sleep", name)
    assert (refusal.returncode, f"PID {os.getpid()} " in refusal.stderr) == (6, True)
    attachment.set_guarded()
    assert run("sleep", name).stderr == ""
    assert " asleep " in run("ls").stdout
    assert run("wake", name).returncode == 0
    with attachment.guard(*[0] * (DEVICE != "host")):
        assert read(attachment.tensors()["w"]) == b"\1\1\1"
    client.remove_name(name)
    assert run("load", tmp_path / "absent").returncode == 5
    os.close(terminal)
    os.close(far)

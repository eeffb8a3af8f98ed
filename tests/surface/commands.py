"""What the two programs take and print."""

import contextlib
import functools
import json
import re
import subprocess

from support import PATIENCE

import peermap
from peermap import _programs

_PROGRAMS = {"peermap": _programs.CLI, "peermapd": _programs.DAEMON}
# A process has these facts only where the tests run in a container or a job.
_OF_THE_MACHINE = {"container", "pod", "pod_uid", "namespace", "job", "step", "rank"}


def run(program, *arguments):
    command = [_PROGRAMS[program], *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


@functools.cache
def flags():
    """By "peermapd", "peermap", "peermap dump" and so on."""
    listed = re.search(r"^SUBCOMMANDS:\n(.*?)\n\n", run("peermap", "--help"), re.M | re.S)[1]
    names = [
        "peermapd",
        "peermap",
        *(f"peermap {one}" for one in re.findall(r"^  (\w+)", listed, re.M)),
    ]
    return {
        name: set(re.findall(r"^ +(?:-\w, *)?(--[\w-]+)", run(*name.split(), "--help"), re.M))
        for name in names
    }


def fields(value, path=""):
    """The path and type of each leaf. A null has no type."""
    if isinstance(value, dict):
        kept = value.keys() - _OF_THE_MACHINE if path.endswith(".identity") else value
        return {one for key in kept for one in fields(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}[]"}.union(*(fields(inner, f"{path}[]") for inner in value))
    kinds = {bool: ": boolean", int: ": number", float: ": number", str: ": string"}
    return {path + kinds.get(type(value), "")}


@contextlib.contextmanager
def _reports(*arguments):
    """The lines of a command that does not end by itself."""
    command = [_programs.CLI, *arguments, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield map(json.loads, process.stdout)
        finally:
            process.kill()


@functools.cache
def json_fields():
    """By subcommand, of what each prints while a little of everything is shared."""
    found = {}

    def note(command, printed):
        found.setdefault(command, set()).update(fields(printed))
        return printed

    def ask(command, *arguments):
        return note(command, json.loads(run("peermap", command, *arguments, "--json")))

    with _reports("watch") as changes:
        note("watch", next(changes))
        with peermap.connect() as client:
            buffer, event = client.alloc(4096, "host"), peermap.Event("host")
            client.export(event)
            loan = client.lend(buffer, opens=2)
            client.publish("surface", [buffer], persistent=True, time_to_live=PATIENCE)
            with client.open(loan.token), client.attach("surface"):
                (allocation,) = (one for one in ask("dump")["allocations"] if one["names"])
                ask("ls")
                ask("status")
                ask("why", "surface")
                ask("health")
                ask("doctor")
                ask("why", allocation["id"])
                with _reports("top", "--interval", "10ms") as reports:
                    note("top", [next(reports), next(reports)][1])
                client.remove_name("surface")
                ask("revoke", allocation["id"])
                ask("why", allocation["id"])
                ask("top", "--once")
        while note("watch", next(changes))["type"] != "revoked":
            pass
    return found

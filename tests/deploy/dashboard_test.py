"""The Grafana dashboard's queries, on a real Prometheus that scrapes a real daemon."""

import contextlib
import json
import re
import subprocess
import sys
import urllib.parse

import pytest

from tests.deploy import sandbox
from tests.deploy.sandbox import run, wait_until

CONFIG = """
global: {scrape_interval: 200ms}
scrape_configs: [{job_name: peermap, static_configs: [{targets: ["127.0.0.1:9464"]}]}]
"""
GET = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"


@pytest.fixture(scope="module")
def query(tree, client, tmp_path_factory):
    """The daemon has a forgotten name, and memory that a process retains."""
    sandbox.require_namespaces()
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "config").write_text(CONFIG)
    with contextlib.ExitStack() as stack:
        box = sandbox.empty_namespaces()
        enter = [*box.enter("pn"), "env", f"PEERMAP_SOCKET={box.folder}/socket"]

        def serve(*command):
            stack.enter_context(subprocess.Popen([*enter, *map(str, command)], cwd=folder))

        try:
            serve(tree / "bin" / "peermapd", "--metrics-listen=9464")
            serve("prometheus", "--config.file=config", "--web.listen-address=127.0.0.1:9090")
            health = (*enter, tree / "bin" / "peermap", "health")
            wait_until(lambda: run(*health, check=False).returncode == 0, "the daemon serves")
            run(*enter, sys.executable, client / "client.py", "publish", "weights", "the bytes")
            serve(sys.executable, client / "client.py", "pin", "/bin/sleep", "infinity")

            def ask(expression):
                text = re.sub(r"\$(instance|tenant)", ".*", expression)
                given = urllib.parse.urlencode({"query": text.replace("$__rate_interval", "1m")})
                address = f"http://127.0.0.1:9090/api/v1/query?{given}"
                answer = run(*enter, sys.executable, "-c", GET, address, check=False)
                return json.loads(answer.stdout)["data"]["result"] if answer.stdout else None

            wait_until(lambda: ask("rate(peermap_pinned_bytes[1m])"), "it has scraped twice")
            yield ask
        finally:
            box.close()


@pytest.fixture(scope="module")
def dashboard(tree):
    return json.loads((tree / "share" / "peermap" / "grafana.json").read_text())


def test_every_panel_has_data_with_the_labels_of_its_legend(query, dashboard):
    values = {}
    for panel in dashboard["panels"]:
        (target,) = panel["targets"]
        series = query(target["expr"])
        assert series, panel["title"]
        # Prometheus drops an empty label, such as the main socket's tenant or the host's UUID.
        wanted = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert wanted - {"tenant", "device_uuid"} <= series[0]["metric"].keys(), panel["title"]
        values[panel["title"]] = sum(float(one["value"][1]) for one in series)
    for title in ("Retained memory", "Who retains memory"):
        assert values[title] == 4096, title
    assert values["Persistent memory"] == len("the bytes")
    assert values["Clients"] == 1


def test_the_holder_is_named_and_the_variables_have_metrics(query, dashboard):
    (holder,) = query("peermap_pinned_bytes")
    assert holder["metric"]["holder_script"] == "client.py"
    for variable in dashboard["templating"]["list"][1:]:
        assert query(re.fullmatch(r"label_values\((\w+), \w+\)", variable["query"])[1])


# Grafana gives a default unit to the labels' columns too, and would show a PID as a size.
def test_a_table_has_a_unit_only_for_its_values(dashboard):
    (fields,) = (one["fieldConfig"] for one in dashboard["panels"] if one["type"] == "table")
    assert "unit" not in fields["defaults"]
    assert [one["matcher"]["options"] for one in fields["overrides"]] == ["Value"]

"""The sample alerts, against what a daemon really serves."""

import re
import sys

import pytest
import yaml

from tests.deploy import sandbox
from tests.deploy.sandbox import run

# Waits until the daemon has seen the owner go.
SCRAPE = 'until m=$("$0" metrics) && echo "$m" | grep -q ^peermap_pinned_bytes; do sleep 0.1; done'


@pytest.fixture(scope="module")
def alerts(tree):
    return tree / "share" / "peermap" / "alerts.yml"


@pytest.fixture(scope="module")
def rules(alerts):
    (group,) = yaml.safe_load(alerts.read_text())["groups"]
    return group["rules"]


@pytest.fixture(scope="module")
def served(tree, client):
    """The value of each series, from a daemon with a little pinned memory."""
    cli = tree / "bin" / "peermap"
    scrape = ("/bin/sh", "-c", f'{SCRAPE}; echo "$m"', cli)
    pod = ("env", "KUBERNETES_SERVICE_HOST=x", "POD_NAMESPACE=team", "POD_NAME=serve-0")
    text = run(cli, "run", "--", *pod, sys.executable, client / "client.py", "pin", *scrape).stdout
    return dict(line.rsplit(" ", 1) for line in text.splitlines() if line.startswith("peermap_"))


def test_they_name_only_metrics_and_labels_that_are_served(rules, served):
    checked = 0
    for rule in rules:
        for metric, selector in re.findall(r"(peermap_\w+)(?:{(.*?)})?", rule["expr"]):
            series = [name for name in served if name.split("{")[0] == metric and selector in name]
            assert series, rule["alert"]
            labels = {"instance", *re.findall(r'(\w+)="', series[0])}
            assert set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) <= labels
            checked += 1
    # But for the one on Prometheus's own `up`.
    assert checked == len(rules) - 1


def test_each_fires_on_its_fault_and_none_on_a_healthy_daemon(alerts, rules, served, tmp_path):
    sandbox.require("promtool")
    run("promtool", "check", "rules", alerts)
    healthy = {name: f"{value}x30" for name, value in {**served, 'up{job="peermap"}': 1}.items()}
    faults = {
        "PeermapDown": ("up", "0x30"),
        "PeermapMemoryPinned": ("peermap_pinned_bytes", "2e9x30"),
        "PeermapClientsDisconnected": ('peermap_clients{.*"disconnected"', "1x30"),
        "PeermapQuotaNearlyUsed": ("peermap_quota_usage_ratio", "0.95x30"),
        "PeermapQuotaRefusals": ("peermap_quota_refusals_total", "0+1x30"),
        "PeermapPersistentMemoryUnstored": ("peermap_unstored_descriptors", "1x30"),
    }
    assert set(faults) == {rule["alert"] for rule in rules}

    def case(series, firing):
        expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": expected}],
        }

    cases = [case(healthy, [])]
    for alert, (pattern, values) in faults.items():
        faulty = next(name for name in healthy if re.match(pattern, name))
        cases.append(case({**healthy, faulty: values}, [alert]))
    (tmp_path / "cases.yml").write_text(yaml.dump({"rule_files": [str(alerts)], "tests": cases}))
    run("promtool", "test", "rules", tmp_path / "cases.yml")


@pytest.mark.parametrize(
    ("labels", "summary"),
    [
        ({"pid": "7"}, "serve (PID 7) retains 2GiB of GPU-f1 on node"),
        (
            {"pid": "0", "holder_namespace": "team", "holder_pod": "serve-0"},
            "serve in pod team/serve-0 retains 2GiB of GPU-f1 on node",
        ),
    ],
)
def test_retained_memory_names_its_holder_and_gpu(alerts, rules, tmp_path, labels, summary):
    sandbox.require("promtool")
    (rule,) = (one for one in rules if one["alert"] == "PeermapMemoryPinned")
    labels = {
        **labels,
        "process": "serve",
        "device": "cuda:0",
        "device_uuid": "GPU-f1",
        "instance": "node",
    }
    selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
    expected = {
        "exp_labels": labels | rule["labels"],
        "exp_annotations": rule["annotations"] | {"summary": summary},
    }
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f"peermap_pinned_bytes{{{selector}}}", "values": f"{2 << 30}x30"}
        ],
        "alert_rule_test": [
            {"alertname": rule["alert"], "eval_time": "20m", "exp_alerts": [expected]}
        ],
    }
    (tmp_path / "cases.yml").write_text(yaml.dump({"rule_files": [str(alerts)], "tests": [case]}))
    run("promtool", "test", "rules", tmp_path / "cases.yml")

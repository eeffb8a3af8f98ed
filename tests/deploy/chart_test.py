"""The Helm chart: what it renders, and its install on a real API server."""

import json

import pytest

from python.tests import pages
from tests.deploy import cluster as clusters
from tests.deploy.manifests import build, chart, find, pod_of
from tests.deploy.sandbox import run
from tools import manifests, workspace

(VALUES,) = (one.text for one in pages.snippets("yaml") if one.text.startswith("# values.yaml"))


def test_the_plain_manifests_are_made_from_it():
    for name, text in manifests.render().items():
        assert (manifests.FOLDER / name).read_text() == text, "run ./dev manifests"


def test_its_metrics_are_those_of_the_component():
    rendered = chart("{tenants: [{name: team-a}], metrics: {enabled: true}}")
    ours, theirs = (pod_of(find(one, "DaemonSet")) for one in (rendered, build("node", "metrics")))
    assert ours["spec"]["containers"] == theirs["spec"]["containers"]


def test_it_has_this_releases_version():
    assert (
        f"\nversion: {workspace.version()}\n"
        in run("helm", "show", "chart", manifests.CHART).stdout
    )
    container = pod_of(find(chart(""), "DaemonSet"))["spec"]["containers"][0]
    assert container["image"] == f"peermap:{workspace.version()}"


def test_the_daemon_takes_the_tenants_of_the_values(tree, tmp_path):
    more = "settings: {max-objects-per-user: 5000000, keeper: off}\n"
    objects = chart(VALUES + more)
    (tmp_path / "file").write_text(find(objects, "ConfigMap")["data"]["peermapd.conf"])
    check = (tree / "bin" / "peermapd", "--check-config", "--config", tmp_path / "file")
    main, first, second = run(*check, env={}).stdout.split("\n[tenant ")
    assert "keeper = off" in main
    assert "max-objects-per-user = 5000000" in second
    assert "max-persistent-bytes-per-gpu = 40GiB" in first
    assert "max-persistent-bytes-per-gpu = none" in second
    volume = find(objects, "PersistentVolume", "peermap-team-b")["spec"]
    assert volume["claimRef"]["namespace"] == "research"
    assert volume["hostPath"]["path"].endswith("/tenants/team-b")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("tenants: [{name: Team A}]", "/tenants/0/name"),
        ("tenants: [{name: a, setings: {}}]", "setings"),
        ("tenant: []", "tenant"),
        ('settings: {instance: "a\\n[tenant b]"}', "/settings/instance"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, cause):
    assert cause in chart(values, check=False)


def test_the_pod_monitor_finds_the_pods_and_their_port():
    objects = chart("metrics: {podMonitor: {enabled: true, labels: {release: ours}}}")
    monitor, daemons = find(objects, "PodMonitor"), find(objects, "DaemonSet")
    labels = daemons["spec"]["template"]["metadata"]["labels"]
    assert monitor["metadata"]["labels"] == {"release": "ours"}
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert labels[monitor["spec"]["jobLabel"]] == "peermap"
    (port,) = pod_of(daemons)["spec"]["containers"][0]["ports"]
    assert [one["port"] for one in monitor["spec"]["podMetricsEndpoints"]] == [port["name"]]


def test_it_installs_and_a_new_tenant_is_an_upgrade():
    with clusters.start() as cluster:

        def install(values):
            cluster.helm("upgrade", "--install", "peermap", manifests.CHART, "-f-", input=values)
            wanted = ("daemonset", "peermap", "--namespace=peermap-system", "--output=json")
            return json.loads(cluster.kubectl("get", *wanted).stdout)

        before, after = install(""), install(VALUES)
        assert after["metadata"]["generation"] == before["metadata"]["generation"] + 1
        assert "peermap-team-b" in cluster.kubectl("get", "pv").stdout
        cluster.wait_for_quota("peermap-system")
        admitted = cluster.apply([pod_of(after)], "--namespace=peermap-system", "--output=json")
        # The kubelet evicts no pod from this priority on.
        assert json.loads(admitted.stdout)["spec"]["priority"] >= 2_000_000_000

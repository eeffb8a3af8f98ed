"""The manifests' pods, run in Linux namespaces on host memory."""

import signal

import pytest

from python.tests import pages
from tests.deploy import sandbox
from tests.deploy.manifests import build, find, pod_of
from tests.deploy.node import Node, Pod, images
from tests.deploy.sandbox import wait_until

ANSWER = "the peer answered 42 on host\n"
TENANT = "/run/peermap/tenants/team-a/peermap.sock"


@pytest.fixture
def node(tree, client):
    """It knows the objects of the DaemonSet and of the example of two pods."""
    sandbox.require_namespaces()
    sandbox.require("/usr/bin/python3")
    with Node(images(tree, client), build("node", "metrics") + build("examples/two-pods")) as made:
        yield made


def daemon_pod(node, name):
    return Pod(node, pod_of(find(node.objects, "DaemonSet"), name))


def start_daemon(pod):
    daemon = pod.start("peermap")
    daemon.wait_until_it_passes("startupProbe")
    return daemon


def start_app(node, name, **changes):
    return Pod(node, find(node.objects, "Pod", name)).start(name, **changes)


def run_client(node, *arguments):
    """Runs in a tenant's pod, which is gone afterwards."""
    app = start_app(node, "peer", command=["python3", "/opt/client/client.py", *arguments])
    assert app.wait() == 0, app.log()
    return app.log()


def wait_for_name(daemon, *options):
    wait_until(lambda: "number" in daemon.exec("peermap", "ls", *options).stdout, "it is published")


def test_two_containers_share_through_the_sidecar(node):
    node.objects = build("examples/one-pod")
    pod = Pod(node, pod_of(find(node.objects, "Job")))
    owner, sidecar = pod.start("owner"), pod.containers["peermap"]
    wait_for_name(sidecar)

    sidecar.signal(signal.SIGSTOP)
    assert not sidecar.passes("livenessProbe")
    sidecar.kill()
    sidecar = start_daemon(pod)
    sidecar.wait_until_it_passes("livenessProbe")

    assert pod.start("peer").wait() == 0
    assert (owner.wait(), owner.log()) == (0, ANSWER)
    assert sidecar.stop() == 0


def test_two_pods_share_through_the_nodes_daemon_across_an_upgrade(node):
    old = start_daemon(daemon_pod(node, "old"))
    owner = start_app(node, "owner")
    wait_for_name(old, "--socket", TENANT)
    start_daemon(daemon_pod(node, "new"))
    assert old.stop() == 0
    assert start_app(node, "peer").wait() == 0
    assert (owner.wait(), owner.log()) == (0, ANSWER)


def test_an_upgrade_keeps_persistent_memory_and_the_probes_follow_it(node):
    old = start_daemon(daemon_pod(node, "old"))
    run_client(node, "publish", "weights", "the bytes")

    # A pod is not ready on the strength of its predecessor's daemon.
    pod = daemon_pod(node, "new")
    slow = pod.start("peermap", command=["sleep", "infinity"])
    slow.wait_until_it_passes("livenessProbe")
    assert not slow.passes("startupProbe")

    new = start_daemon(pod)
    assert not old.passes("startupProbe")
    # If it ended or failed now, the kubelet would restart it, and it would take the node back.
    old.wait_until_it_passes("livenessProbe")
    assert old.running
    assert old.stop() == 0

    new.wait_until_it_passes("livenessProbe")
    assert run_client(node, "read", "weights") == "the bytes"
    assert new.stop() == 0


def test_the_keepers_container_holds_memory_while_the_daemons_is_dead(node):
    pod = daemon_pod(node, "first")
    keeper = pod.start("keeper")
    wait_until(lambda: any(node.root.glob("run/*/peermap.sock.keepers/*")), "the keeper listens")
    daemon = start_daemon(pod)
    run_client(node, "publish", "weights", "the bytes")
    daemon.kill()
    daemon = start_daemon(pod)
    assert run_client(node, "read", "weights") == "the bytes"

    # The pod is deleted, and the next one starts while it terminates.
    keeper.signal(signal.SIGTERM)
    assert daemon.stop() == 0
    successor = start_daemon(daemon_pod(node, "second"))
    assert run_client(node, "read", "weights") == "the bytes"
    successor.exec("peermap", "rm", "--socket", TENANT, "--user", "1000", "weights")
    assert keeper.wait() == 0


def test_an_upgrade_with_wrong_settings_leaves_the_old_daemon_serving(node):
    old = start_daemon(daemon_pod(node, "old"))
    run_client(node, "publish", "weights", "the bytes")
    settings = find(node.objects, "DaemonSet")["spec"]["template"]["spec"]["volumes"][1][
        "configMap"
    ]
    find(node.objects, "ConfigMap", settings["name"])["data"]["peermapd.conf"] += "sokcet = /a\n"
    new = daemon_pod(node, "new").start("peermap")
    assert new.wait() == 2
    assert "sokcet" in new.log()
    old.wait_until_it_passes("startupProbe")
    assert run_client(node, "read", "weights") == "the bytes"


def test_a_tenants_pod_gets_its_socket_and_nothing_else(node):
    daemon = start_daemon(daemon_pod(node, "daemon"))
    run_client(node, "publish", "weights", "the bytes")
    app = start_app(node, "peer", command=["sleep", "infinity"])
    assert app.exec("ls", "-A", "/run/peermap").stdout == "peermap.sock\n"
    assert "Read-only" in app.exec("touch", "/run/peermap/file", check=False).stderr
    assert "weights" in daemon.exec("peermap", "ls", "--socket", TENANT).stdout
    assert "weights" not in daemon.exec("peermap", "ls", "--tenant", "").stdout


def test_the_docs_command_shows_every_tenant(node):
    daemon = start_daemon(daemon_pod(node, "daemon"))
    run_client(node, "publish", "weights", "the bytes")
    (snippet,) = (one for one in pages.snippets("sh") if " exec POD -- " in one.text)
    shown = daemon.exec(*snippet.text.partition(" -- ")[2].split()).stdout
    assert "(python3 client.py) of user 1000 [tenant team-a" in " ".join(shown.split())


def test_the_metrics_component_serves_on_its_port(node):
    daemon = start_daemon(daemon_pod(node, "daemon"))
    (port,) = (port["containerPort"] for port in daemon.spec["ports"])
    get = f"import urllib.request as r; print(r.urlopen('http://127.0.0.1:{port}/metrics').read())"
    assert 'tenant="team-a"' in daemon.exec("python3", "-c", get).stdout

"""The manifests before a real API server, with Pod Security admission."""

import copy
import re

import pytest
import yaml

from tests.deploy import cluster as clusters
from tests.deploy.manifests import FOLDER, build, find, pod_of
from tests.deploy.sandbox import wait_until
from tools import workspace


@pytest.fixture(scope="module")
def cluster():
    """It has the node's objects, and a namespace for each level of Pod Security."""
    with clusters.start() as started:
        for level in ("baseline", "restricted"):
            labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
            metadata = {"name": level, "labels": labels}
            started.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}])
        started.apply(build("node"))
        started.wait_for_quota("peermap-system")
        yield started


@pytest.fixture(scope="module")
def tenant(cluster):
    """The objects of the example of two pods, which the cluster has."""
    objects = build("examples/two-pods")
    cluster.apply(objects)
    return objects


def test_the_sidecar_is_restricted(cluster):
    objects = build("examples/one-pod")
    cluster.apply(objects, "--namespace=restricted")
    pod = pod_of(find(objects, "Job"))
    assert cluster.refusal(pod, "restricted") == ""

    for sidecar in pod["spec"]["initContainers"]:
        del sidecar["securityContext"]["capabilities"]
    refusal = cluster.refusal(pod, "restricted")
    assert 'unrestricted capabilities (containers "peermap", "peermap-keeper"' in refusal


def test_the_manuals_snippet_is_what_the_example_does():
    page = (workspace.ROOT / "docs" / "kubernetes.md").read_text()
    (snippet,) = re.findall(r"^```yaml\n(# kustomization.*?)^```", page, re.M | re.S)
    overlay, shown = yaml.safe_load_all(snippet)
    (component,) = overlay["components"]
    assert workspace.ROOT / component.removeprefix("path/to/") == FOLDER / "sidecar"
    for container in pod_of(find(build("examples/one-pod"), "Job"))["spec"]["containers"]:
        assert all(item in container[key] for key, items in shown.items() for item in items)


def test_a_misspelt_field_is_refused(cluster):
    daemons = find(build("node"), "DaemonSet")
    daemons["spec"]["updateStrategy"]["rollingUpdate"]["maxSurg"] = 1
    assert "unknown field" in cluster.refusal(daemons, "peermap-system")


def test_only_its_folder_keeps_the_daemon_set_from_the_baseline(cluster):
    pod = pod_of(find(build("node", "metrics"), "DaemonSet"))
    assert cluster.refusal(pod, "peermap-system") == ""
    assert 'hostPath volumes (volume "run")' in cluster.refusal(pod, "baseline")

    (folder,) = (volume for volume in pod["spec"]["volumes"] if volume.pop("hostPath", None))
    folder["emptyDir"] = {}
    assert cluster.refusal(pod, "baseline") == ""
    del pod["spec"]["initContainers"]
    assert cluster.refusal(pod, "restricted") == ""


def test_a_restricted_pod_gets_the_socket_by_a_claim_and_not_by_a_path(cluster, tenant):
    pod = copy.deepcopy(find(tenant, "Pod", "owner"))
    pod["metadata"]["name"] = "another"
    assert cluster.refusal(pod, "team-a") == ""
    path = find(build("node"), "PersistentVolume")["spec"]["hostPath"]
    pod["spec"]["volumes"][0] = {"name": "peermap", "hostPath": path}
    assert "restricted volume types" in cluster.refusal(pod, "team-a")


def test_a_writable_claim_is_refused(cluster, tenant):
    pod = copy.deepcopy(find(tenant, "Pod", "owner"))
    pod["metadata"]["name"] = "another"
    del pod["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"]
    # A policy takes a moment to come into force.
    assert "readOnly: true" in wait_until(lambda: cluster.refusal(pod, "team-a"), "it is refused")
    assert (
        cluster.refusal(find(tenant, "Pod", "owner") | {"metadata": {"name": "a"}}, "team-a") == ""
    )


def test_the_volume_binds_to_its_tenants_claim_alone(cluster, tenant):
    other = copy.deepcopy(find(tenant, "PersistentVolumeClaim"))
    other["metadata"]["namespace"] = "baseline"
    cluster.apply([other])

    def get(namespace, *what):
        return cluster.kubectl("get", f"--namespace={namespace}", *what).stdout

    wait_until(lambda: "Bound" in get("team-a", "pvc"), "the claim is bound")
    wait_until(lambda: "FailedBinding" in get("baseline", "events"), "the other has failed")
    assert "Pending" in get("baseline", "pvc")


def test_images_have_this_releases_version():
    files = [FOLDER.parent / "Containerfile", *FOLDER.rglob("*.yaml")]
    text = "".join(file.read_text() for file in files)
    assert set(re.findall(r"(?:image:|-t) peermap[\w-]*:([\w.]+)", text)) == {workspace.version()}

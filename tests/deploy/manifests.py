"""The objects that kustomize makes of deploy/kubernetes/, and Helm of its chart."""

import copy
import os
import tempfile
from pathlib import Path

import yaml

from tests.deploy.sandbox import run
from tools import manifests, workspace

FOLDER = workspace.ROOT / "deploy" / "kubernetes"


def build(name, *components):
    """Builds a kustomization as a user's overlay would."""
    with tempfile.TemporaryDirectory() as folder:
        base, *added = (os.path.relpath(FOLDER / part, folder) for part in (name, *components))
        overlay = {"resources": [base], "components": added}
        Path(folder, "kustomization.yaml").write_text(yaml.dump(overlay))
        built = run("kustomize", "build", folder)
    assert built.stderr == ""
    return list(yaml.safe_load_all(built.stdout))


def chart(values, check=True):
    """Without `check`, why Helm refuses the values."""
    built = run("helm", "template", manifests.CHART, "--values=-", input=values, check=check)
    return list(yaml.safe_load_all(built.stdout)) if check else built.stderr


def find(objects, kind, name=None):
    (found,) = (
        one for one in objects if one["kind"] == kind and name in (None, one["metadata"]["name"])
    )
    return found


def pod_of(workload, name="pod"):
    """The pod that a workload's controller would create."""
    spec = copy.deepcopy(workload["spec"]["template"]["spec"])
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}

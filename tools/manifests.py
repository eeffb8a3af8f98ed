"""Writes the DaemonSet's plain manifests from the Helm chart, with one sample tenant."""

import argparse
import os
import re
import subprocess
import textwrap
from pathlib import Path

from tools import workspace

CHART = workspace.ROOT / "deploy" / "helm" / "peermap"
FOLDER = workspace.ROOT / "deploy" / "kubernetes" / "node"
SAMPLE = "--set=tenants[0].name=team-a"


def render() -> dict[str, str]:
    """The text of each file, by its name."""
    helm = Path(os.environ["PEERMAP_DEV_DEPLOY"], "bin", "helm")
    rendered = subprocess.check_output([str(helm), "template", str(CHART), SAMPLE], text=True)
    _, *parts = re.split(r"^---\n# Source: \S+/(\S+)\n", rendered, flags=re.MULTILINE)
    documents: dict[str, list[str]] = {}
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        documents.setdefault(name, []).append(text.strip("\n") + "\n")
    # kustomize makes the ConfigMap from a plain file.
    (config,) = documents.pop("config.yaml")
    settings = textwrap.dedent(config.partition("peermapd.conf: |\n")[2])
    files = {name: "---\n".join(texts) for name, texts in documents.items()}
    return files | {"peermapd.conf": settings}


if __name__ == "__main__":
    argparse.ArgumentParser(prog="./dev manifests", description=__doc__).parse_args()
    for file, content in render().items():
        (FOLDER / file).write_text(content)

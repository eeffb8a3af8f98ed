"""A real Kubernetes API server with its etcd, on the loopback of a network namespace."""

import contextlib
import os
import secrets
import subprocess

import yaml

from tests.deploy import sandbox
from tests.deploy.sandbox import run, wait_until


class Cluster:
    def __init__(self, box):
        self._enter = box.enter("pn")
        self._folder = box.folder
        self._config = box.folder / "kubeconfig"
        self._servers = []

    def start(self):
        folder, token = self._folder, secrets.token_hex()
        run("openssl", "genrsa", "-out", folder / "key", "2048")
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": "https://127.0.0.1:6443", "certificate-authority": "apiserver.crt"}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
        }
        self._config.write_text(yaml.dump(config))
        self._serve("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
        self._serve(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            f"--service-account-key-file={folder}/key",
            f"--service-account-signing-key-file={folder}/key",
            "--service-account-issuer=test",
            # No controller makes the default accounts.
            "--disable-admission-plugins=ServiceAccount",
        )

        def is_ready():
            assert all(server.poll() is None for server in self._servers)
            return self.kubectl("get", "--raw=/readyz", check=False).returncode == 0

        wait_until(is_ready, "the API server is ready")
        self._start_controllers()

    def _start_controllers(self):
        self._serve(
            "kube-controller-manager",
            f"--kubeconfig={self._config}",
            "--controllers=persistentvolume-binder-controller,resourcequota-controller",
            # A first try may meet a stale cache, and by default the next comes 15 s later.
            "--pvclaimbinder-sync-period=1s",
            "--leader-elect=false",
            "--secure-port=0",
            f"--flex-volume-plugin-dir={self._folder}/plugins",
        )

    def _serve(self, *command):
        with (self._folder / "log").open("a") as log:
            self._servers.append(subprocess.Popen([*self._enter, *command], stdout=log, stderr=log))

    def join(self):
        for server in self._servers:
            server.wait()

    def kubectl(self, *arguments, **options):
        own = (f"--kubeconfig={self._config}", f"--cache-dir={self._folder}/cache")
        return run(*self._enter, "kubectl", *own, *arguments, **options)

    def helm(self, *arguments, **options):
        variables = os.environ | {"KUBECONFIG": str(self._config), "HOME": str(self._folder)}
        return run(*self._enter, "helm", *arguments, env=variables, **options)

    def wait_for_quota(self, namespace):
        """No pod that a quota covers is admitted before its controller has counted them."""
        counted = ("get", "quota", f"--namespace={namespace}", "-o=jsonpath={..status.used}")
        wait_until(lambda: self.kubectl(*counted).stdout, "the quota is counted")

    def apply(self, objects, *options, check=True):
        """An unknown field is an error, and so is a warning."""
        strict = ("--validate=strict", "--warnings-as-errors", "--filename=-")
        return self.kubectl("apply", *strict, *options, input=yaml.dump_all(objects), check=check)

    def refusal(self, one, namespace):
        """Why the server would not create an object, or "" if it would."""
        result = self.apply([one], "--dry-run=server", f"--namespace={namespace}", check=False)
        assert (result.returncode == 0) == (result.stderr == "")
        return result.stderr


@contextlib.contextmanager
def start():
    sandbox.require_namespaces()
    box = sandbox.empty_namespaces()
    cluster = Cluster(box)
    try:
        cluster.start()
        yield cluster
    finally:
        box.close()
        cluster.join()

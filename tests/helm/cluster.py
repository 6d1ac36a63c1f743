"""A real Kubernetes control plane on loopback: etcd, the API server, and the controllers that make pods."""

import contextlib
import json
import os
import secrets
import ssl

import httpx

from batchgate.dev.process import Child
from tests.helm.tools import program, run
from tests.support.waiting import free_port, wait_until

NAMESPACE = "billing"
CORE = f"/api/v1/namespaces/{NAMESPACE}"


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self._kubeconfig = folder / "kubeconfig"
        self._processes = []

    @classmethod
    @contextlib.contextmanager
    def running(cls, folder):
        cluster = cls(folder)
        try:
            cluster._start()
            yield cluster
        finally:
            for process in reversed(cluster._processes):
                process.stop(patience=0)

    def helm(self, *arguments, values=None, check=True):
        home = {f"HELM_{kind}_HOME": str(self.folder / "helm") for kind in ("CACHE", "CONFIG", "DATA")}
        # The developer's own HELM_* settings could point at a real cluster.
        environment = {"PATH": os.defpath, "KUBECONFIG": str(self._kubeconfig), "HOME": str(self.folder), **home}
        given = () if values is None else ("--values", "-")
        command = [program("helm"), *arguments, *given, "--namespace", NAMESPACE]
        return run(*command, input=json.dumps(values), env=environment, check=check)

    def get(self, path):
        return self.api.get(path).raise_for_status().json()

    def create(self, path, manifest):
        answer = self.api.post(path, json=manifest)
        assert answer.is_success, answer.text

    def _launch(self, executable, *arguments):
        log = self.folder / f"{executable.name}.log"
        self._processes.append(Child([executable, *arguments], log, {"GOMAXPROCS": "2"}, self.folder))

    def _start(self):
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._launch(
            *(program("etcd"), "--data-dir=etcd", "--unsafe-no-fsync", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        )
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "tls.key", "-out", "tls.crt"),
            *("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"),
            cwd=self.folder,
        )
        token, port = secrets.token_hex(), free_port()
        (self.folder / "tokens.csv").write_text(f"{token},test,1,system:masters\n")
        server = program("kube-apiserver")
        self._launch(
            *(server, f"--etcd-servers={store}", "--token-auth-file=tokens.csv", f"--secure-port={port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--service-cluster-ip-range=10.0.0.0/24"),
            *("--service-account-key-file=tls.key", "--service-account-signing-key-file=tls.key"),
            "--service-account-issuer=test",
        )
        self._connect(f"https://127.0.0.1:{port}", token)
        wait_until(self._ready, "the API server", 240)
        self._launch(
            *(server.with_name("kube-controller-manager"), "--kubeconfig=kubeconfig", "--secure-port=0"),
            *("--leader-elect=false", "--controllers=statefulset,job,serviceaccount,garbagecollector,disruption"),
        )
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}})
        wait_until(lambda: self.get(f"{CORE}/serviceaccounts")["items"], "the controllers", 240)

    def _connect(self, url, token):
        authority = str(self.folder / "tls.crt")
        config = {
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": authority}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._kubeconfig.touch(0o600)
        self._kubeconfig.write_text(json.dumps(config))
        self.api = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=authority),
            trust_env=False,
            timeout=90,
        )

    def _ready(self):
        for process in self._processes:
            assert process.poll() is None, process.output()[-3000:]
        try:
            return self.api.get("/readyz").is_success
        except httpx.TransportError:
            return False

"""Stands in for a scheduler and a kubelet, which would need a container engine."""

import base64
import json
import threading
import time
from datetime import UTC, datetime

from tests.helm.cluster import CORE
from tests.helm.pods import Pod


class Node:
    """Runs each pod that the cluster's controllers make, and reports its state. It never restarts a container."""

    def __init__(self, cluster, folder):
        self._cluster = cluster
        self._folder = folder
        self._pods = {}
        self._reported = {}
        self._kill_at = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._thread.join()
        for pod in self._pods.values():
            pod.close()

    def history(self, component):
        """Every pod of the component that has run here, oldest first."""
        return [pod for pod in list(self._pods.values()) if f"-{component}" in pod.name]

    def running(self, component):
        return [pod for pod in self.history(component) if pod.process.poll() is None]

    def _run(self):
        while not self._closing.wait(0.15):
            for manifest in self._cluster.get(f"{CORE}/pods")["items"]:
                self._tend(manifest["metadata"], manifest["spec"])

    def _lookup(self, kind, name):
        data = self._cluster.get(f"{CORE}/{kind.lower()}s/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()} if kind == "Secret" else data

    def _tend(self, metadata, spec):
        api, uid, path = self._cluster.api, metadata["uid"], f"{CORE}/pods/{metadata['name']}"
        if uid not in self._pods:
            # Only a pod that is bound to a node gets its grace period.
            binding = {"metadata": {"name": metadata["name"], "uid": uid}, "target": {"name": "local"}}
            if not api.post(f"{path}/binding", json=binding).is_success:
                return
            self._pods[uid] = Pod(metadata["name"], spec, self._lookup, self._folder)
        pod = self._pods[uid]
        deleted = "deletionTimestamp" in metadata
        status = pod.process.poll()
        if deleted and status is None:
            if uid not in self._kill_at:
                self._kill_at[uid] = time.monotonic() + metadata["deletionGracePeriodSeconds"]
                pod.process.terminate()
            elif time.monotonic() > self._kill_at[uid]:
                pod.process.kill()
        if status is None or (spec["restartPolicy"] == "Always" and not deleted):
            self._report(uid, path, "Running", pod.passes("startupProbe") and pod.passes("readinessProbe"))
        else:
            self._report(uid, path, "Failed" if status else "Succeeded", False)
        if deleted and status is not None:
            api.request("DELETE", path, json={"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})

    def _report(self, uid, path, phase, ready):
        if self._reported.get(uid) != (phase, ready):
            condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": datetime.now(UTC).isoformat()}
            patch = json.dumps({"metadata": {"uid": uid}, "status": {"phase": phase, "conditions": [condition]}})
            headers = {"Content-Type": "application/merge-patch+json"}
            if self._cluster.api.patch(f"{path}/status", content=patch, headers=headers).is_success:
                self._reported[uid] = phase, ready

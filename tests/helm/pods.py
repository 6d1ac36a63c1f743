"""Runs a pod's container as a local process, from the manifest's own command, environment and files."""

import os
import re
import sys
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from batchgate.dev.process import Child
from tests.helm.tools import run
from tests.support.waiting import free_port


class Pod:
    """Only what one machine cannot give each pod is changed: where its volumes are, and its port number.

    `lookup(kind, name)` gives the data of a ConfigMap or a Secret.
    """

    def __init__(self, name, spec, lookup, folder):
        self.name = name
        self.spec = spec
        (self.container,) = spec["containers"]
        self.port = free_port()
        self._root = folder / f"{name}-{self.port}"
        self._mount(lookup)
        environment = {entry["name"]: self._value(entry, lookup) for entry in self.container["env"]}
        words = [self._local(_expand(word, environment)) for word in self.container["command"] + self.container["args"]]
        machine = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}", "TMPDIR": f"{self._root}/tmp"}
        self._environment = machine | environment
        self.process = Child(words, self._root / "log", self._environment, self._root / "tmp")

    def exec(self, *command):
        return run(*map(self._local, command), env=self._environment)

    def get(self, path, **options):
        return httpx.get(f"http://127.0.0.1:{self.port}{path}", trust_env=False, timeout=30, **options)

    def metric(self, name):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    def passes(self, probe):
        if probe not in self.container:
            return True
        request = self.container[probe]["httpGet"]
        assert request["port"] in [port["name"] for port in self.container["ports"]]
        try:
            return self.get(request["path"]).is_success
        except httpx.TransportError:
            return False

    def close(self):
        self.process.stop(patience=0)
        print(f"--- {self.name}\n{self.process.output()[-5000:]}")

    def _mount(self, lookup):
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            place = self._root / mount["mountPath"].lstrip("/")
            place.mkdir(parents=True)
            match volumes[mount["name"]]:
                case {"configMap": {"name": name}}:
                    files = lookup("ConfigMap", name)
                case {"secret": {"secretName": name}}:
                    files = lookup("Secret", name)
                case {"emptyDir": _}:
                    files = {}
                case other:
                    raise AssertionError(f"Cannot mount {other}")
            for name, text in files.items():
                (place / name).write_text(self._local(text))

    def _value(self, entry, lookup):
        match entry.get("valueFrom"):
            case {"secretKeyRef": {"name": name, "key": key}}:
                return lookup("Secret", name)[key]
            case {"fieldRef": {"fieldPath": "metadata.name"}}:
                return self.name
        return self._local(_expand(entry["value"], {}))

    def _local(self, text):
        for port in self.container.get("ports", ()):
            text = text.replace(f"=0.0.0.0:{port['containerPort']}", f"=127.0.0.1:{self.port}")
        return text.replace("/etc/batchgate", f"{self._root}/etc/batchgate")


def _expand(text, environment):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda match: environment[match[1]] if match[1] else "$", text)


def pod_from(manifests, component, folder, secrets=None):
    """The first pod of a component, with no cluster."""

    def lookup(kind, name):
        return secrets[name] if kind == "Secret" else manifests.one(kind, name)["data"]

    return Pod(f"{component}-0", manifests.pod(component)["spec"], lookup, folder)

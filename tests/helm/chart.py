"""Renders the chart with the real Helm."""

import json
from pathlib import Path

import yaml

from tests.helm.tools import program, run

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm" / "batchgate"
VALUE_FILES = sorted((CHART / "ci").glob("*-values.yaml"))
EVERYTHING = CHART / "ci" / "strimzi-values.yaml"
IMAGE = {"image": {"repository": "example.com/batchgate"}}

HTTP = '[destination]\nkind = "http"\nurl = "http://billing/batch"\n'


def topology(tables=HTTP):
    return f'name = "invoices"\n{tables}\n[kafka]\n"bootstrap.servers" = "kafka:9092"\n'


class Manifests(list):
    def of_kind(self, kind):
        return [manifest for manifest in self if manifest["kind"] == kind]

    def one(self, kind, ending=""):
        (found,) = [manifest for manifest in self.of_kind(kind) if manifest["metadata"]["name"].endswith(ending)]
        return found

    def pod(self, component):
        """The component's pod, or the template of its pods."""
        owner = self.one({"topics": "Job", "test": "Pod"}.get(component, "StatefulSet"), component)
        return owner["spec"].get("template", owner)

    def container(self, component):
        return self.pod(component)["spec"]["containers"][0]

    def topology(self, component):
        return self.one("ConfigMap", component)["data"]["topology.toml"]


def template(values, *arguments, release="invoices", check=True):
    """`values` is a file, or a dictionary that adds to the least that the chart needs."""
    text = values.read_text() if isinstance(values, Path) else json.dumps(IMAGE | {"topology": topology()} | values)
    command = [program("helm"), "template", release, CHART, "--namespace", "billing", "--values", "-", *arguments]
    return run(*command, input=text, check=check)


def render(values, *arguments, **options):
    return Manifests(filter(None, yaml.load_all(template(values, *arguments, **options).stdout, yaml.CSafeLoader)))

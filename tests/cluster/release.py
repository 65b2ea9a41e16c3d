"""hutch on a test node: its chart as a user would install it, and servers with a kubeconfig."""

import base64
import json
import os
import signal
from pathlib import Path

from cluster.node import GUEST_IMAGE, PATH, run, until

DEPLOY = Path(__file__).resolve().parent.parent.parent / "deploy/kubernetes"
IMAGE = "localhost/hutch:1"
# A node of two cores could not promise each sandbox a tenth of its limit.
DEFAULTS = {"imagePullPolicy": "Never", "cpuRequest": 0.005, "memoryRequest": 0.05}
MADE = "sandboxwarmpools,sandboxtemplates,sandboxclaims,sandboxes,secrets,networkpolicies"
LOCAL = "local"  # the namespace for servers that have a kubeconfig


def prepare(node, prefix):
    """Loads hutch's image, and makes that namespace."""
    run(DEPLOY / "build-image", prefix, node.folder / "hutch.tar", IMAGE)
    node.load_image(node.folder / "hutch.tar")
    make_namespace(node, LOCAL, "baseline")


def make_namespace(node, name, standard):
    labels = {"pod-security.kubernetes.io/enforce": standard}
    node.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
    )
    until(lambda: node.get("serviceaccounts", "-n", name)["items"], "it has its account")


def settings(name, **more):
    defaults = DEFAULTS | more.pop("defaults", {})
    usual = {"name": name, "namespace": LOCAL, "image": IMAGE, "defaults": defaults}
    return usual | {"templates": {"base": {"image": GUEST_IMAGE}}} | more


def remove_instance(node, name):
    node.kubectl("delete", MADE, "-n", LOCAL, "-l", f"hutch/instance={name}", "--wait=false")


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


class Release:
    """The chart, in a namespace of its own that admits only restricted pods."""

    def __init__(self, node, name, templates, **values):
        self.node, self.name = node, name
        sandboxes = {"defaults": DEFAULTS, "templates": templates}
        self.values = {"image": IMAGE, "sandboxes": sandboxes, "replicas": 2} | values
        make_namespace(node, name, "restricted")

    def helm(self, *args):
        # Without a home it would keep its cache in the working folder.
        home = "env", f"HOME={self.node.folder}"
        return run(*home, "helm", "--kubeconfig", self.node.kubeconfig, "-n", self.name, *args)

    def install(self):
        path = self.node.folder / f"{self.name}-values.json"
        path.write_text(json.dumps(self.values))
        self.helm("upgrade", "--install", self.name, DEPLOY / "chart", "--values", path)
        self.await_replicas()
        self.host, self.port = self.get("service", self.name)["spec"]["clusterIP"], 80
        self.key = base64.b64decode(
            self.get("secret", f"{self.name}-keys")["data"]["api-key"]
        ).decode()
        self.env = self.env_for(f"http://{self.host}")
        probe = "curl", "-sfm1", f"http://{self.host}/healthz"
        until(
            lambda: os.spawnvpe(os.P_WAIT, "curl", [*probe, "-o/dev/null"], {"PATH": PATH}) == 0,
            "it is routed",
        )
        return self

    def env_for(self, url):
        return {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": self.key}

    def kubectl(self, *args):
        return self.node.kubectl("-n", self.name, *args)

    def get(self, *args):
        return self.node.get("-n", self.name, *args)

    def replicas(self):
        return list(filter(is_ready, self.get("pods", "-l", "hutch/role=server")["items"]))

    def await_replicas(self):
        def are_up():
            pods = self.get("pods", "-l", "hutch/role=server")["items"]
            states = [
                each["state"] for pod in pods for each in pod["status"].get("containerStatuses", [])
            ]
            assert all(state.get("terminated", {}).get("exitCode") != 125 for state in states), (
                states
            )
            return len(list(filter(is_ready, pods))) == len(pods) == self.values["replicas"]

        until(are_up, "the replicas are ready")

    def await_pools(self):
        def are_full():
            pools = self.get("sandboxwarmpools")["items"]
            return all(
                pool.get("status", {}).get("readyReplicas") == pool["spec"]["replicas"]
                for pool in pools
            )

        until(are_full, "the pools are full")

    def kill_replica(self, pod):
        """As a crash would. Its cgroup shows it to be ours."""
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        [procs] = self.node.cgroups[0].glob(f"**/{container}/cgroup.procs")
        for pid in procs.read_text().split():
            os.kill(int(pid), signal.SIGKILL)

    @property
    def log(self):
        return self.kubectl("logs", "-l", "hutch/role=server", "--tail=-1")

"""What the tests of the level `kubernetes` share."""

import datetime

import pytest
from e2b_code_interpreter import Sandbox
from harness import Service, wait_until

KINDS = "sandboxclaims,sandboxes,pods,persistentvolumeclaims"


@pytest.fixture
def service(chart, point_sdk):
    return point_sdk(Service(chart))


@pytest.fixture
def replicas(chart, service):
    return [Service(chart, pod) for pod in chart.replicas()]


def through(replica):
    """The options that have an SDK use that one alone."""
    return {"api_url": replica.env["E2B_API_URL"], "sandbox_url": replica.env["E2B_SANDBOX_URL"]}


def join(sandbox, replica, **options):
    return Sandbox.connect(sandbox.sandbox_id, **through(replica), **options)


def labelled(node, kind, sandbox):
    return node.get(kind, "-A", "-l", f"hutch/id={sandbox.sandbox_id}")["items"]


def resource_of(node, sandbox):
    [found] = labelled(node, "sandboxes", sandbox)
    return found


def place_of(resource):
    return "-n", resource["metadata"]["namespace"], resource["metadata"]["name"]


def pod_of(node, sandbox):
    return node.get("pod", *place_of(resource_of(node, sandbox)))


def time_of(text):
    return datetime.datetime.fromisoformat(text)


def await_removal(node, sandbox, resource):
    """Of all that it had: its claim, its Sandbox, its pod and its volume."""
    names = sandbox.sandbox_id, resource["metadata"]["name"]

    def left():
        found = node.kubectl("get", KINDS, "-A", "-o", "name").split()
        return [each for each in found if each.endswith(names)]

    wait_until(lambda: not left(), "nothing is left of it")

"""What the tests of tenants share."""

import contextlib
import http.client
import json

from e2b_code_interpreter import Sandbox

SHARED = ["--isolation=process", "--allow=none", "--template=host"]


class Tenant:
    """A key that `hutch key create` has just made."""

    def __init__(self, hutch, *arguments, policy=None):
        if policy is not None:
            arguments += ("--policy", write_policy(hutch, policy))
        done = hutch("key", "create", "--json", *arguments)
        assert done.returncode == 0, done.stderr
        made = json.loads(done.stdout)
        self.id, self.name, self.key = made["id"], made["tenant"], made["key"]

    def request(self, server, method, path, body=None, headers=None):
        return server.request(method, path, body, {"X-API-Key": self.key} | (headers or {}))

    def create(self, **options):
        return Sandbox.create(api_key=self.key, **options)

    def listed(self, server):
        status, sandboxes = self.request(server, "GET", "/v2/sandboxes")
        assert status == 200, sandboxes
        return [sandbox["sandboxID"] for sandbox in sandboxes]


def write_policy(hutch, policy):
    return hutch.write(hutch.project / "tenant.json", json.dumps(policy))


def post(server, path, body, key=None, headers=None):
    """The status, body and headers of the answer."""
    sent = {"X-API-Key": key or server.key, "Content-Type": "application/json"} | (headers or {})
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, 60)) as client:
        client.request("POST", path, json.dumps(body), sent)
        response = client.getresponse()
        return response.status, json.loads(response.read() or "null"), response.headers

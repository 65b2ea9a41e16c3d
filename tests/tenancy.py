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
        return call(server, method, path, body, {"X-API-Key": self.key} | (headers or {}))[:2]

    def create(self, **options):
        return Sandbox.create(api_key=self.key, **options)

    def listed(self, server):
        status, sandboxes = self.request(server, "GET", "/v2/sandboxes")
        assert status == 200, sandboxes
        return [sandbox["sandboxID"] for sandbox in sandboxes]


def write_policy(hutch, policy):
    return hutch.write(hutch.project / "tenant.json", json.dumps(policy))


def call(server, method, path, body, headers):
    """The status, body and headers of the answer. A header of None is left out."""
    if isinstance(body, dict):
        body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
    sent = {name: text for name, text in headers.items() if text is not None}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, 60)) as client:
        client.request(method, path, body, sent)
        response = client.getresponse()
        data = response.read()
    is_json = data and response.headers["Content-Type"] == "application/json"
    return response.status, json.loads(data) if is_json else data, response.headers


def post(server, path, body, key=None, headers=None):
    return call(server, "POST", path, body, {"X-API-Key": key or server.key} | (headers or {}))

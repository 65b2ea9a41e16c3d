"""Walks the server's own tables, so that a new route is held to these rules without being listed.

An intruder is a tenant that knows all of the owner's ids, and has credentials of its own.
"""

import collections
import functools
import hashlib
import itertools
import re
import subprocess
import urllib.parse

import pytest
import tiny_images
from conftest import fresh_hutch, require
from harness import wait_until
from serving import ENVD_PORT, INTERPRETER_PORT, STREAM_TYPE, frame
from tenancy import SHARED, Tenant

Route = collections.namedtuple("Route", "plane method pattern dialect credential")
PORTS = {"envd": ENVD_PORT, "interpreter": INTERPRETER_PORT}
# Without these, a route would refuse the request before it had looked at the id.
BODIES = {
    "POST /hutch/v1/sandboxes/*/allow": {"host": "api.example.test"},
    "POST /sandboxes/*/timeout": {"timeout": 600},
    "POST /secrets/?": {"value": "made-up-again"},
    "PATCH /templates/?": {"public": False},
    "PATCH /v2/templates/?": {"public": False},
    "POST /v2/templates/?/builds/?": {"fromTemplate": "base", "steps": []},
}


@pytest.fixture(scope="module")
def routes(build):
    program = build / "tests/list-routes"
    require(program.exists(), "a build with -DHUTCH_TESTS=ON")
    lines = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    found = [Route(*line.split()) for line in lines.splitlines()]
    assert len(found) > 60
    return sorted(
        found,
        key=lambda route: (
            route.method == "DELETE",
            -route.pattern.count("/"),
            route.plane == "control",
        ),
    )


class Holder(Tenant):
    """A tenant with one of everything."""

    def __init__(self, server, name):
        super().__init__(server.hutch, name)
        self.server = server
        sandbox = self.must("POST", "/sandboxes", {"templateID": "host", "timeout": 600})
        self.token, self.traffic = sandbox["envdAccessToken"], sandbox["trafficAccessToken"]
        self.sandbox = sandbox["sandboxID"]
        secret = self.must("POST", "/secrets", {"name": f"{name}-secret", "value": "made-up"})
        volume = self.must("POST", "/volumes", {"name": f"{name}-volume"})
        self.bearer = volume["token"]
        snapshot = self.must("POST", f"/sandboxes/{self.sandbox}/snapshots", {})
        build = self.must("POST", "/v3/templates", {"name": f"{name}-template"})
        path = f"/templates/{build['templateID']}/builds/{build['buildID']}"
        self.must("POST", f"/v2{path}", {"fromTemplate": "base", "steps": []})
        wait_until(lambda: self.must("GET", f"{path}/status")["status"] == "ready", "it is built")
        waiting = self.must("POST", "/v3/templates", {"name": f"{name}-template:next"})
        digest = hashlib.sha256(name.encode()).hexdigest()
        upload = self.must("GET", f"/templates/{build['templateID']}/files/{digest}")
        self.upload = urllib.parse.urlsplit(upload["url"]).path
        self.must("PUT", self.upload, tiny_images.pack({"file": tiny_images.text(name)}))
        self.ids = {
            "team": name,
            "secret": secret["secretID"],
            "secret name": secret["name"],
            "volume": volume["volumeID"],
            "volume name": volume["name"],
            "snapshot": snapshot["snapshotID"],
            "template": build["templateID"],
            "build": waiting["buildID"],
            "hash": digest,
        }

    def must(self, method, path, body=None):
        status, answer = self.request(self.server, method, path, body)
        assert status < 300, answer
        return answer

    def ask(self, route, sandbox, parts=(), **headers):
        """With every credential that it has."""
        path = route.pattern.replace("*", sandbox).replace("?", "{}")
        path = path.format(*(urllib.parse.quote(part, safe="") for part in parts))
        sent = {"X-Access-Token": self.token, "E2B-Traffic-Access-Token": self.traffic}
        body = BODIES.get(f"{route.method} {route.pattern}", {})
        if route.plane != "control":
            sent |= {"E2b-Sandbox-Id": sandbox, "E2b-Sandbox-Port": PORTS[route.plane]}
        elif route.credential == "guard":
            sent |= {"Authorization": f"Bearer {self.bearer}"}
            path += "?path=/missing"
        if route.dialect == "stream":
            body, sent = frame(b"not JSON"), sent | STREAM_TYPE
        if route.method in ("GET", "HEAD"):
            body = None
        sent |= {name.replace("_", "-"): text for name, text in headers.items()}
        return self.request(self.server, route.method, path, body, sent)


@pytest.fixture(scope="module")
def pair(prefix, identities, workspace):
    with fresh_hutch(prefix, identities, workspace, "caller") as hutch:
        tiny_images.store(hutch, "base", tiny_images.busybox(), tiny_images.accounts())
        with hutch.serve(*SHARED, "--allow=api.example.test") as server:
            yield Holder(server, "owner"), Holder(server, "intruder")


def unknown(name):
    """An id of the same form, which nothing has."""
    head, colon, tag = name.partition(":")
    return head[:-4] + ("bbbb" if head.endswith("aaaa") else "aaaa") + colon + tag


def disguised(answer, names):
    # Each offer of an upload has a fresh token.
    text = re.sub(r"'url': '[^']*'", "", repr(answer))
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(unknown(name).partition(":")[0], name.partition(":")[0])
    return text


def tells_apart(ask, *names):
    return disguised(ask(*names), names) != disguised(ask(*map(unknown, names)), names)


def test_no_route_answers_without_a_credential(routes, pair):
    owner = pair[0]
    nothing = dict.fromkeys(["X_API_Key", "X_Access_Token", "E2B_Traffic_Access_Token"])
    for route in routes:
        parts = [owner.ids["volume"]] * route.pattern.count("?")
        status = owner.ask(route, owner.sandbox, parts, Authorization=None, **nothing)[0]
        assert status == (204 if route.pattern == "/health" else 401), route


def test_a_sandbox_opens_to_its_own_tokens_alone(routes, pair):
    owner, intruder = pair
    for route in routes:
        if route.plane == "control" or route.credential == "open":
            continue
        parts = ["none"] * route.pattern.count("?")
        assert intruder.ask(route, owner.sandbox, parts, X_API_Key=None)[0] == 401, route
        assert owner.ask(route, owner.sandbox, parts, X_API_Key=None)[0] not in (401, 502), route
        by_traffic = owner.ask(route, owner.sandbox, parts, X_Access_Token=None)[0] != 401
        assert by_traffic == route.pattern.startswith("/contexts"), route


def test_no_list_shows_what_is_anothers(routes, pair):
    owner, intruder = pair
    names = {owner.sandbox, *owner.ids.values()} - {owner.ids["hash"]}
    queries = "", f"?sandboxID={owner.sandbox}", f"?sandbox_ids={owner.sandbox}"
    shown = {owner: "", intruder: ""}
    for route, query, asker in itertools.product(routes, queries, pair):
        if route[:2] == ("control", "GET") and not {"*", "?"} & set(route.pattern):
            shown[asker] += repr(asker.request(owner.server, "GET", route.pattern + query))
    assert {name for name in names if name in shown[intruder]} == set()
    assert {name for name in names if name not in shown[owner]} <= {owner.ids["build"]}


def test_an_id_in_a_body_is_anothers_in_vain(pair):
    owner, intruder = pair

    def create(asker, **fields):
        status, answer = asker.request(
            asker.server, "POST", "/sandboxes", {"templateID": "host"} | fields
        )
        if status == 201:
            asker.must("DELETE", f"/sandboxes/{answer['sandboxID']}")
        return status if status == 201 else answer

    def build_from(asker, name):
        build = asker.must("POST", "/v3/templates", {"name": "copy"})
        path = f"/templates/{build['templateID']}/builds/{build['buildID']}"
        status, answer = asker.request(asker.server, "POST", f"/v2{path}", {"fromTemplate": name})
        if status >= 300:
            return answer
        wait_until(lambda: asker.must("GET", f"{path}/status")["status"] in ("ready", "error"), "")
        return asker.must("GET", f"{path}/status").get("reason", {}).get("message")

    def inject(asker, name):
        transform = {"transform": {"headers": {"A": f"${{e2b.secrets.{name}}}"}}}
        return create(asker, network={"rules": {"api.example.test": [transform]}})

    def tag(asker, name):
        body = {"target": name, "tags": ["mine"]}
        return asker.request(asker.server, "POST", "/templates/tags", body)

    def untag(asker, name):
        body = {"name": name, "tags": ["mine"]}
        return asker.request(asker.server, "DELETE", "/templates/tags", body)

    for kind, use in [
        ("snapshot", lambda asker, name: create(asker, templateID=name)),
        ("template", lambda asker, name: create(asker, templateID=name)),
        ("template", build_from),
        ("template", tag),
        ("template", untag),
        ("secret name", inject),
        ("volume name", lambda who, name: create(who, volumeMounts=[{"name": name, "path": "/v"}])),
    ]:
        assert not tells_apart(functools.partial(use, intruder), owner.ids[kind]), (kind, use)
        assert tells_apart(functools.partial(use, owner), owner.ids[kind]), (kind, use)


def choices(route, owner):
    """The owner's sandbox, with each of its ids in each open part of the path."""
    count = route.pattern.count("?") if route.plane == "control" else 0
    return [(owner.sandbox, *ids) for ids in itertools.product(owner.ids.values(), repeat=count)]


def test_every_route_takes_anothers_id_for_one_that_does_not_exist(routes, pair):
    """This is the last, since the owner ends by deleting all that it has."""
    owner, intruder = pair
    about_something = [
        route
        for route in routes
        if (route.plane != "control" or {"*", "?"} & set(route.pattern))
        # An upload's path is its credential, and not an id.
        and not route.pattern.startswith(owner.upload.rpartition("/")[0])
    ]

    def asks(asker, route):
        spare = ["none"] * route.pattern.count("?")
        return lambda sandbox, *parts: asker.ask(route, sandbox, parts or spare)

    for route in about_something:
        for names in choices(route, owner):
            assert not tells_apart(asks(intruder, route), *names), (route, names)
    for route in about_something:
        # The first two are the operator's alone, and an MCP client makes its own name up.
        if route.pattern in ("/hutch/v1/keys/?", "/hutch/v1/tenants/?", "/mcp/?"):
            continue
        assert any(tells_apart(asks(owner, route), *names) for names in choices(route, owner)), (
            route
        )
        if route.pattern.endswith("/pause"):
            owner.must("POST", f"/sandboxes/{owner.sandbox}/connect", {})

"""What the tests of E2B's template API share."""

import json
import urllib.parse
import uuid

import pytest
from e2b import BuildException, Sandbox, Template
from harness import wait_until
from images import Blobs
from serving import output
from tiny_images import Node, accounts, busybox, pack, store, text

HASH = "a" * 64


def store_base(hutch):
    """A `base` that is only busybox, and has `user`."""
    homes = {"/home/user": Node(owner=1000), "/tmp": Node(mode=0o1777)}
    store(hutch, "base", busybox() | accounts("user:x:1000:1000::/home/user:/bin/sh\n") | homes)


def fresh_name():
    return f"t-{uuid.uuid4().hex[:8]}"


def built(template, name=None, **options):
    """Builds, and returns the name and the log."""
    name, log = name or fresh_name(), []
    Template.build(template, name, on_build_logs=lambda entry: log.append(entry.message), **options)
    return name, "\n".join(log)


def failure(template, name=None, **options):
    with pytest.raises(BuildException) as raised:
        built(template, name, **options)
    return str(raised.value)


def inside(name, command, **options):
    with Sandbox.create(name, **options) as sandbox:
        return output(sandbox, command)


def start(server, name, recipe, key=None, **request):
    """Starts a build without an SDK, and returns the path of its status."""
    headers = {"X-API-Key": key or server.key}
    status, made = server.request("POST", "/v3/templates", {"name": name} | request, headers)
    assert status == 202, made
    path = f"/templates/{made['templateID']}/builds/{made['buildID']}"
    status, answer = server.request("POST", f"/v2{path}", recipe, headers)
    assert status == 202, answer
    return f"{path}/status"


def outcome(server, path, key=None):
    def ended():
        state = server.request("GET", path, headers={"X-API-Key": key or server.key})[1]
        return state["status"] != "building" and state

    return wait_until(ended, "the build ends", 100)


def running(*commands):
    return {"fromTemplate": "base", "steps": [{"type": "RUN", "args": [c]} for c in commands]}


def offer(server, key=None, files_hash=HASH):
    """Whether the server has those files, and the path at which it takes them."""
    headers = {"X-API-Key": key or server.key}
    status, answer = server.request("GET", f"/templates/any/files/{files_hash}", None, headers)
    assert status == 201, answer
    return answer["present"], urllib.parse.urlsplit(answer["url"]).path


def upload(server, path, data):
    return server.request("PUT", path, data, {"X-API-Key": None})[0]


class BareImage:
    """A registry's handler that serves, under any name, an image with no `user`."""

    def __init__(self, marker="bare", login=None, more=None):
        self.blobs, self.login = Blobs(), login
        self.layer = pack(busybox() | accounts() | {"/marker": text(marker)} | (more or {}))
        settings = {"Env": ["FROM_IMAGE=yes"], "WorkingDir": "/srv"}
        self.top = self.blobs.image(self.layer, pack=bytes, settings=settings)

    def __call__(self, handler, request):
        content, name = self.blobs.content, request.target.rpartition("/")[2]
        if self.login and request.headers["Authorization"] != f"Basic {self.login}":
            handler.reply(401, "", {"WWW-Authenticate": 'Basic realm="registry"'})
        elif "/manifests/" in request.target:
            handler.reply(200, content[self.top["digest"]])
        elif name in content:
            handler.reply(200, content[name])
        else:
            handler.reply(404, json.dumps({"errors": [{"message": "blob unknown"}]}))

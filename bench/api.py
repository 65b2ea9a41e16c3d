"""A server of our own, and a plain HTTP client that keeps one connection to it."""

import contextlib
import http.client
import json
import re
import signal
import struct
import subprocess
import time
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bench.launch import BenchError

ENVD_PORT, INTERPRETER_PORT = "49983", "49999"
BINARY = "application/octet-stream"
TIMEOUT_S = 60
Json = dict[str, Any]


def connect_frames(data: bytes) -> Iterator[Json]:
    at = 0
    while at < len(data):
        end = at + 5 + struct.unpack_from(">xI", data, at)[0]
        yield json.loads(data[at + 5 : end])
        at = end


class Client:
    def __init__(self, url: str, key: str) -> None:
        self.url, self.key = url, key
        self.env: dict[str, str] = {}  # for the SDKs, if the server is our own
        address = urllib.parse.urlsplit(url).netloc
        self._connection = http.client.HTTPConnection(address, timeout=TIMEOUT_S)
        self._control = {"X-API-Key": key, "Content-Type": "application/json"}

    def close(self) -> None:
        self._connection.close()

    def control(self, method: str, path: str, body: Json | None = None) -> Any:
        sent = None if body is None else json.dumps(body).encode()
        return json.loads(self._request(method, path, sent, self._control) or "null")

    def metrics(self) -> str:
        return self._request("GET", "/metrics", None, self._control).decode()

    def create(self, template: str = "code-interpreter-v1") -> Json:
        sandbox: Json = self.control("POST", "/sandboxes", {"templateID": template, "timeout": 900})
        return sandbox

    def kill(self, sandbox: Json) -> None:
        self.control("DELETE", f"/sandboxes/{sandbox['sandboxID']}")

    @contextlib.contextmanager
    def sandboxes(self, count: int, template: str = "host") -> Iterator[list[Json]]:
        made = [self.create(template) for _ in range(count)]
        yield made
        for sandbox in made:
            self.kill(sandbox)

    def run(self, sandbox: Json, program: str, *arguments: str) -> None:
        message = json.dumps({"process": {"cmd": program, "args": arguments}}).encode()
        body = struct.pack(">xI", len(message)) + message
        headers = self.headers(sandbox, ENVD_PORT, "application/connect+json")
        answer = self._request("POST", "/process.Process/Start", body, headers)
        ends = [frame.get("event", {}).get("end", {}) for frame in connect_frames(answer)]
        if not any(end.get("exited") and end.get("exitCode", 0) == 0 for end in ends):
            raise BenchError(f"{program} did not succeed: {answer!r}")

    def call(self, sandbox: Json, path: str, body: Json) -> bytes:
        headers = self.headers(sandbox, ENVD_PORT, "application/json")
        return self._request("POST", path, json.dumps(body).encode(), headers)

    def run_cell(self, sandbox: Json, code: str, language: str = "python") -> str:
        """The text of the last expression's value."""
        headers = self.headers(sandbox, INTERPRETER_PORT, "application/json")
        body = json.dumps({"code": code, "language": language}).encode()
        answer = self._request("POST", "/execute", body, headers)
        for event in map(json.loads, answer.splitlines()):
            if event["type"] == "result":
                return str(event["text"])
        raise BenchError(f"the cell gave no result: {answer!r}")

    def upload(self, sandbox: Json, source: Path, path: str) -> None:
        headers = self.headers(sandbox, ENVD_PORT, BINARY)
        headers["Content-Length"] = str(source.stat().st_size)
        self._connection.request("POST", f"/files?path={path}", None, headers)
        with source.open("rb") as file:
            self._connection.sock.sendfile(file)
        self._response().read()

    def download(self, sandbox: Json, path: str, target: Path) -> None:
        headers = self.headers(sandbox, ENVD_PORT, BINARY)
        self._connection.request("GET", f"/files?path={path}", None, headers)
        response, piece = self._response(), memoryview(bytearray(1 << 19))
        with target.open("wb") as file:
            while size := response.readinto(piece):
                file.write(piece[:size])

    @staticmethod
    def headers(sandbox: Json, port: str, content_type: str) -> dict[str, str]:
        return {
            "E2b-Sandbox-Id": sandbox["sandboxID"],
            "E2b-Sandbox-Port": port,
            "X-Access-Token": sandbox["envdAccessToken"],
            "Content-Type": content_type,
        }

    def _request(self, method: str, path: str, body: bytes | None, sent: dict[str, str]) -> bytes:
        self._connection.request(method, path, body, sent)
        return self._response().read()

    def _response(self) -> http.client.HTTPResponse:
        response = self._connection.getresponse()
        if response.status >= http.HTTPStatus.MULTIPLE_CHOICES:
            raise BenchError(f"the server answered {response.status}: {response.read()!r}")
        return response


@contextlib.contextmanager
def serve(hutch: str, env: Mapping[str, str], log: Path, *flags: str) -> Iterator[Client]:
    """`hutch serve` with its default policy, and its store on disk."""
    argv = [hutch, "serve", "--listen=0", *flags]
    with (
        log.open("w") as out,
        subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=out) as server,
    ):
        try:
            deadline = time.monotonic() + TIMEOUT_S
            while "listening on" not in log.read_text():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.02)
            exports = subprocess.check_output([hutch, "env"], env=env, text=True)
            found = dict(re.findall(r"export (\w+)='(.*)'", exports))
            with contextlib.closing(Client(found["E2B_API_URL"], found["E2B_API_KEY"])) as client:
                client.env = found
                yield client
        finally:
            server.send_signal(signal.SIGINT)

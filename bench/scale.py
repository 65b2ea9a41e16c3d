"""Inputs of a given size, to show whether ten times the work costs more than ten times as much."""

import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.api import TIMEOUT_S, Client
from bench.bubblewrap import PYTHON
from bench.gateway import HOST
from bench.launch import BenchError, Launcher
from bench.lifecycle import timed
from bench.templates import Templates

# Holds them all open, and hears from each. The server is the benchmark's own, on the host.
CONNECTOR = """
import socket, sys, time
start = time.perf_counter()
held = [socket.create_connection((sys.argv[1], int(sys.argv[2]))) for _ in range(int(sys.argv[3]))]
for each in held:
    each.sendall(b"?")
assert all(each.recv(1) == b"!" for each in held)
print(time.perf_counter() - start)
"""


def answer_each(server: socket.socket, count: int) -> None:
    for _ in range(count):
        with server.accept()[0] as connection:
            connection.recv(1)
            connection.sendall(b"!")


class Scale:
    def __init__(self, hutch: Launcher, client: Client, templates: Templates, folder: Path) -> None:
        self.hutch, self.client, self.templates, self.folder = hutch, client, templates, folder

    def files(self, count: int) -> float:
        """Listing a folder."""
        with self.client.sandboxes(1) as (sandbox,):
            self.client.run(sandbox, "/bin/sh", "-c", f"mkdir d; cd d; seq {count} | xargs touch")
            start = time.perf_counter()
            answer = self.client.call(sandbox, "/filesystem.Filesystem/ListDir", {"path": "d"})
            seconds = time.perf_counter() - start
        if len(json.loads(answer)["entries"]) != count:
            raise BenchError("the listing is not whole")
        return seconds

    def rules(self, count: int) -> float:
        """A run that starts the gateway, and asks it for a host that the last rule names."""
        flags = [f"--allow=*.host{index}.test" for index in range(count)]
        host = f"a.host{count - 1}.test"
        argv = [*self.hutch.argv, *flags, f"--resolve={host}=127.0.0.1"]
        return Launcher(argv, self.hutch.env).time_output("getent", "hosts", host)[0]

    def layers(self, count: int) -> float:
        """A create, and reading a file from each layer."""
        if not (context := self.folder / f"layers-{count}").exists():
            context.mkdir()
            steps = [f"RUN echo > /layer{index}" for index in range(count - 1)]
            lines = [f"FROM {self.templates.of_size(10)}", *steps]
            (context / "Dockerfile").write_text("\n".join(lines))
            argv = [*self.templates.command, "build", context.name, str(context)]
            subprocess.run(argv, env=self.hutch.env, check=True, stderr=subprocess.DEVNULL)
        start = time.perf_counter()
        with self.client.sandboxes(1, context.name) as (sandbox,):
            self.client.run(sandbox, "/bin/sh", "-c", "cat /layer*")
            return time.perf_counter() - start

    def output(self, mebibytes: int) -> float:
        """Of a command, through the API."""
        with self.client.sandboxes(1) as (sandbox,):
            arguments = "-c", f"{mebibytes}M", "/dev/zero"
            return timed(lambda: self.client.run(sandbox, "/usr/bin/head", *arguments))

    def connections(self, count: int) -> float:
        """Through the gateway."""
        with (
            socket.create_server(("127.0.0.1", 0), backlog=count) as server,
            ThreadPoolExecutor(1) as pool,
        ):
            server.settimeout(TIMEOUT_S)
            port = server.getsockname()[1]
            answering = pool.submit(answer_each, server, count)
            flags = f"--resolve={HOST}=127.0.0.1", f"--allow={HOST}:{port}"
            launcher = Launcher([*self.hutch.argv, *flags], self.hutch.env)
            seconds = launcher.output(PYTHON, "-c", CONNECTOR, HOST, str(port), str(count))
            answering.result()
        return float(seconds)

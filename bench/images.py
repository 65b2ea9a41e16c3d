"""Importing an image from a registry of our own on loopback, and its yardstick."""

import contextlib
import functools
import gzip
import hashlib
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from bench.gateway import START_WITHIN_S, find
from bench.launch import BenchError, Launcher

PORT = 5000
IMAGE = f"docker://127.0.0.1:{PORT}/bench:1"
# A layer each: many small files, and a few large ones. A host that builds hutch has them.
LAYERS = ("usr/include", "usr/lib/gcc", "usr/share/perl")
OCI = "application/vnd.oci.image"


def write_layout(layout: Path) -> None:
    (blobs := layout / "blobs/sha256").mkdir(parents=True)

    def add(kind: str, data: bytes) -> dict[str, object]:
        (blobs / (name := hashlib.sha256(data).hexdigest())).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{name}", "size": len(data)}

    layers, diff_ids = [], []
    for folder in LAYERS:
        data = subprocess.check_output(["tar", "-c", "-C", "/", folder])
        diff_ids.append(f"sha256:{hashlib.sha256(data).hexdigest()}")
        layers.append(add("layer.v1.tar+gzip", gzip.compress(data, 3)))
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    rootfs = {"type": "layers", "diff_ids": diff_ids}
    config = json.dumps({"os": "linux", "architecture": architecture, "rootfs": rootfs}).encode()
    manifest = {"schemaVersion": 2, "config": add("config.v1+json", config), "layers": layers}
    manifests = [add("manifest.v1+json", json.dumps(manifest).encode())]
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def wait_for_port() -> None:
    deadline = time.monotonic() + START_WITHIN_S
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", PORT)):
            return
        time.sleep(0.02)
    raise BenchError("docker-registry did not start")


class Images:
    """Only hutch's time includes making the files durable."""

    def __init__(self, hutch: Launcher, folder: Path, stack: contextlib.ExitStack) -> None:
        self.hutch = hutch
        self.folder = folder
        self.stack = stack

    def _skopeo(self, source: str, target: str) -> None:
        flags = "--insecure-policy copy --quiet --src-tls-verify=false --dest-tls-verify=false"
        subprocess.run([find("skopeo"), *flags.split(), source, target], check=True)

    @functools.cached_property
    def image(self) -> str:
        serve = [find("docker-registry"), "serve", str(self.folder / "config")]
        write_layout(self.folder / "layout")
        storage = {"filesystem": {"rootdirectory": str(self.folder / "registry")}}
        config = {"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{PORT}"}}
        (self.folder / "config").write_text(json.dumps(config))
        registry = subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.stack.enter_context(registry)
        self.stack.callback(registry.kill)
        wait_for_port()
        self._skopeo(f"oci:{self.folder}/layout", IMAGE)
        os.sync()
        return IMAGE

    def hutch_import(self) -> float:
        command = [self.hutch.argv[0], "template"]
        importer = Launcher([*command, "import", "--quiet"], self.hutch.env)
        seconds = importer.time_exit("bench", self.image)
        subprocess.run([*command, "rm", "bench"], env=self.hutch.env, check=True)
        os.sync()
        return seconds

    def copy_and_extract(self) -> float:
        image, copy = self.image, self.folder / "copy"
        start = time.perf_counter()
        self._skopeo(image, f"dir:{copy}")
        (copy / "root").mkdir()
        for layer in json.loads((copy / "manifest.json").read_text())["layers"]:
            blob = copy / layer["digest"].removeprefix("sha256:")
            subprocess.run(["tar", "-xzf", blob, "-C", copy / "root"], check=True)
        seconds = time.perf_counter() - start
        shutil.rmtree(copy)
        os.sync()
        return seconds

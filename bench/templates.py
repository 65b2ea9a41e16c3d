"""What a stored template costs its sandboxes, and a rebuild that has nothing to do."""

import functools
import io
import json
import os
import subprocess
import tarfile
import time
from pathlib import Path

from bench.api import Client
from bench.gateway import find
from bench.launch import BenchError, Launcher
from bench.memory import meminfo_bytes

FILLER_BYTES = 128 << 10
SHARED_MIB = 256
STEPS = 10


class Templates:
    def __init__(self, hutch: Launcher, client: Client, folder: Path) -> None:
        self.command = [hutch.argv[0], "template"]
        self.env = hutch.env
        self.client = client
        self.folder = folder
        self.imported: set[str] = set()

    def of_size(self, mebibytes: int) -> str:
        """A static busybox, and files of 128 KiB."""
        if (name := f"size-{mebibytes}") in self.imported:
            return name
        argv = [*self.command, "import", "--quiet", name, "-"]
        with (
            subprocess.Popen(argv, env=self.env, stdin=subprocess.PIPE) as importer,
            tarfile.open(fileobj=importer.stdin, mode="w|", dereference=True) as tar,
        ):
            tar.add(find("busybox"), "bin/sh")
            for index in range((mebibytes << 20) // FILLER_BYTES):
                entry = tarfile.TarInfo(f"data/{index // 100}/{index}")
                entry.size = FILLER_BYTES
                tar.addfile(entry, io.BytesIO(os.urandom(FILLER_BYTES)))
        if importer.returncode != 0:
            raise BenchError(f"{name} could not be imported")
        self.imported.add(name)
        return name

    def create(self, mebibytes: int) -> float:
        template = self.of_size(mebibytes)
        start = time.perf_counter()
        with self.client.sandboxes(1, template) as (sandbox,):
            self.client.run(sandbox, "/bin/sh", "-c", "true")
            return time.perf_counter() - start

    def _layers_of(self, name: str) -> list[Path]:
        listed = subprocess.check_output([*self.command, "ls", "--json"], env=self.env)
        ids = next(
            row["layers"] for row in json.loads(listed) if row["name"].startswith(name + ":")
        )
        return [Path(self.env["HUTCH_HOME"], "templates/layers", each) for each in ids]

    def footprint(self, count: int) -> tuple[int, int]:
        """The disk and page cache of a template, and of sandboxes that each read all of it."""
        template = self.of_size(SHARED_MIB)
        layers = self._layers_of(template)
        for path in (file for layer in layers for file in layer.glob("tree/data/*/*")):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = meminfo_bytes("Cached")
        with self.client.sandboxes(count, template) as sandboxes:
            for sandbox in sandboxes:
                self.client.run(sandbox, "/bin/sh", "-c", "cat /data/*/* > /dev/null")
            cached = meminfo_bytes("Cached") - before
            own = Path(self.env["HUTCH_HOME"]).glob("stores/*/sandboxes")
            sizes = subprocess.check_output(["du", "-scB1", *layers, *own], text=True)
        return int(sizes.split()[-2]), cached

    @functools.cached_property
    def context(self) -> Path:
        """Of a thousand files."""
        (source := self.folder / "context/source").mkdir(parents=True)
        for index in range(1000):
            (source / str(index)).write_bytes(os.urandom(10_000))
        steps = [f"RUN echo {index} > /{index}" for index in range(STEPS - 1)]
        lines = [f"FROM {self.of_size(10)}", "COPY source /source", *steps]
        (source.parent / "Dockerfile").write_text("\n".join(lines))
        return source.parent

    def rebuild(self) -> float:
        argv = [*self.command, "build", "rebuilt", str(self.context)]
        start = time.perf_counter()
        subprocess.run(argv, env=self.env, check=True, stderr=subprocess.DEVNULL)
        return time.perf_counter() - start

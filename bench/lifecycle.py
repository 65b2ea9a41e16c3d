"""A sandbox's life through the API: pauses, forks, large files, and a crowded server."""

import filecmp
import functools
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from bench.api import Client, Json
from bench.launch import BenchError

FILE_MIB = 256  # so that it fits the sandbox's page cache, as cp's copy fits the host's
SAMPLES = 50
SETTLE_S = 0.02


def timed(work: Callable[[], object]) -> float:
    time.sleep(SETTLE_S)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Lifecycle:
    def __init__(self, client: Client, folder: Path) -> None:
        self.client = client
        self.folder = folder

    def _post(self, sandbox: Json, action: str) -> object:
        return self.client.control("POST", f"/sandboxes/{sandbox['sandboxID']}/{action}", {})

    def create(self) -> float:
        made: list[Json] = []
        seconds = timed(lambda: made.append(self.client.create("host")))
        self.client.kill(made[0])
        return seconds

    def pause_and_resume(self) -> tuple[float, float]:
        """With a file to be made durable."""
        with self.client.sandboxes(1) as (sandbox,):
            self.client.run(sandbox, "/bin/sh", "-c", "echo kept > file")
            pausing = timed(lambda: self._post(sandbox, "pause"))
            resuming = timed(lambda: self._post(sandbox, "connect"))
            self.client.run(sandbox, "/bin/grep", "-q", "kept", "file")
        return pausing, resuming

    def fork(self) -> float:
        fill = "head -c 10M /dev/urandom | split -b 100K; cat x* | cksum > sum"
        with self.client.sandboxes(1) as (source,):
            self.client.run(source, "/bin/sh", "-c", fill)
            path = f"/sandboxes/{source['sandboxID']}/fork"
            forks: list[Json] = []
            seconds = timed(lambda: forks.extend(self.client.control("POST", path, {})))
            self.client.run(forks[0]["sandbox"], "/bin/sh", "-c", "cat x* | cksum | cmp - sum")
            self.client.kill(forks[0]["sandbox"])
        return seconds

    def create_among(self, count: int) -> float:
        with self.client.sandboxes(count):
            return statistics.median(self.create() for _ in range(SAMPLES))

    def list_among(self, count: int) -> float:
        """A page of ten, which both sizes can fill."""
        page = functools.partial(self.client.control, "GET", "/v2/sandboxes?limit=10")
        with self.client.sandboxes(count):
            if len(page()) != 10:
                raise BenchError("the list's page is not full")
            return statistics.median(timed(page) for _ in range(SAMPLES))

    @functools.cached_property
    def large_file(self) -> Path:
        path = self.folder / "large"
        with path.open("wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(FILE_MIB))
            os.fsync(file)
        return path

    def _rate(self, work: Callable[[], object]) -> float:
        return (FILE_MIB << 20) / timed(work)

    def _check_copy(self) -> None:
        filecmp.clear_cache()
        if not filecmp.cmp(self.large_file, self.folder / "copy", shallow=False):
            raise BenchError("the file was changed on its way")
        (self.folder / "copy").unlink()

    def copy(self) -> float:
        argv = ["cp", "--reflink=never", str(self.large_file), str(self.folder / "copy")]
        rate = self._rate(lambda: subprocess.run(argv, check=True))
        self._check_copy()
        return rate

    def upload_and_download(self) -> tuple[float, float]:
        source, copy = self.large_file, self.folder / "copy"
        with self.client.sandboxes(1) as (sandbox,):
            up = self._rate(lambda: self.client.upload(sandbox, source, "large"))
            down = self._rate(lambda: self.client.download(sandbox, "large", copy))
        self._check_copy()
        return up, down

"""A server of its own, with `--pool`."""

import contextlib
import functools
import time
from collections.abc import Callable
from pathlib import Path

from bench import api
from bench.launch import BenchError, Launcher

SIZE = 4


class Pool:
    def __init__(self, hutch: Launcher, folder: Path, stack: contextlib.ExitStack) -> None:
        self.hutch, self.folder, self.stack = hutch, folder, stack
        self.is_stocked = False

    @functools.cached_property
    def client(self) -> api.Client:
        self.folder.mkdir()
        env = {**self.hutch.env, "HUTCH_HOME": str(self.folder / "state")}
        serving = api.serve(self.hutch.argv[0], env, self.folder / "log", f"--pool={SIZE}")
        return self.stack.enter_context(serving)

    def _await_refill(self) -> None:
        deadline = time.monotonic() + api.TIMEOUT_S
        while f'hutch_pool_sandboxes{{tenant="operator"}} {SIZE}\n' not in self.client.metrics():
            if time.monotonic() > deadline:
                raise BenchError("the pool was not refilled")
            time.sleep(0.01)

    def time(self, work: Callable[[api.Client], float]) -> float:
        """The refill is in neither side's time."""
        if not self.is_stocked:
            work(self.client)
            self.is_stocked = True
        seconds = work(self.client)
        self._await_refill()
        return seconds

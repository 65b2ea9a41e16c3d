"""Many sandboxes: one after another as fast as they go, or idle all at once."""

import contextlib
import functools
import os
import select
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.api import TIMEOUT_S, Client, Json
from bench.launch import BenchError, Launcher
from bench.memory import available_bytes

CLIENTS, SUSTAINED_S = 32, 60


def repeat_together(works: Sequence[Callable[[], object]]) -> int:
    """Each in a thread of its own, until the time is up. Returns how many were done."""
    end = time.monotonic() + SUSTAINED_S

    def repeat(work: Callable[[], object]) -> int:
        count = 0
        while time.monotonic() < end:
            work()
            count += 1
        return count

    with ThreadPoolExecutor(len(works)) as pool:
        return sum(pool.map(repeat, works))


def live(client: Client) -> None:
    with client.sandboxes(1) as (sandbox,):
        client.run(sandbox, "/bin/true")


class Masses:
    def __init__(self, hutch: Launcher, client: Client, bubblewrap: Callable[[], Launcher]) -> None:
        self.state = Path(hutch.env["HUTCH_HOME"])
        self.client = client
        self.new_bubblewrap = bubblewrap  # Two threads cannot share one's inputs.

    def _layers(self) -> int:
        return len(list(self.state.glob("stores/*/sandboxes/*")))

    def _await_layers(self, count: int) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while self._layers() > count:
            if time.monotonic() > deadline:
                raise BenchError("the files of ended sandboxes are still there")
            time.sleep(0.01)

    def lives_a_second(self) -> float:
        """Until the last one's files have gone."""
        with contextlib.ExitStack() as stack:
            clients = [Client(self.client.url, self.client.key) for _ in range(CLIENTS)]
            for client in clients:
                stack.callback(client.close)
            before, start = self._layers(), time.perf_counter()
            count = repeat_together([functools.partial(live, client) for client in clients])
            self._await_layers(before)
            return count / (time.perf_counter() - start)

    def launches_a_second(self) -> float:
        works = [functools.partial(self.new_bubblewrap().time_exit, "true") for _ in range(CLIENTS)]
        start = time.perf_counter()
        return repeat_together(works) / (time.perf_counter() - start)

    def idle_sandbox(self, count: int, prepare: Callable[[Client, Json], object]) -> float:
        """The machine's fall in available memory, for each. What the first one starts is shared."""
        layers = self._layers()
        with self.client.sandboxes(1) as (first,):
            prepare(self.client, first)
            before = available_bytes()
            with self.client.sandboxes(count) as sandboxes:
                for sandbox in sandboxes:
                    prepare(self.client, sandbox)
                fall = before - available_bytes()
        self._await_layers(layers)
        return fall / count

    def idle_bubblewrap(self, count: int, *command: str) -> float:
        """The same. The command prints a line, and then reads its input to the end."""
        launcher, started = self.new_bubblewrap(), []
        (input_end, feeder), (listener, output_end) = os.pipe(), os.pipe()
        before = available_bytes()
        try:
            for _ in range(count):
                started.append(launcher.spawn(command, input_end, output_end)[1])
                if not select.select([listener], [], [], TIMEOUT_S)[0]:
                    raise BenchError(f"{command[0]} did not start in bubblewrap")
                os.read(listener, 4096)
            return (before - available_bytes()) / count
        finally:
            for fd in feeder, input_end, listener, output_end:
                os.close(fd)
            for pid in started:
                os.waitpid(pid, 0)

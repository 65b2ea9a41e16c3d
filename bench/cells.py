"""The code interpreter: a cell beside ipykernel, and an isolate beside node."""

import contextlib
import functools
import importlib
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from bench import api
from bench.gateway import MissingProgramError, find
from bench.launch import BenchError, Launcher


def check_sum(text: str) -> None:
    if text.strip() != "2":
        raise BenchError(f"1 + 1 gave {text!r}")


class Cells:
    def __init__(
        self, hutch: Launcher, client: api.Client, folder: Path, stack: contextlib.ExitStack
    ) -> None:
        self.hutch = hutch
        self.client = client
        self.folder = folder
        self.stack = stack

    @functools.cached_property
    def sandbox(self) -> api.Json:
        return self.stack.enter_context(self.client.sandboxes(1))[0]

    @functools.cached_property
    def jupyter(self) -> Any:
        try:
            importlib.import_module("ipykernel")
            manager = importlib.import_module("jupyter_client.manager")
        except ImportError:
            raise MissingProgramError("needs ipykernel: `pip install ipykernel`") from None
        return self.stack.enter_context(manager.run_kernel(stderr=subprocess.DEVNULL))

    @functools.cached_property
    def isolates(self) -> tuple[api.Client, api.Json]:
        """A server of its own, whose `host` is shown a workerd."""
        folder = os.environ.get("HUTCH_TEST_WORKERD") or Path(find("workerd")).resolve().parent
        flags = f"--ro={folder}:/opt/workerd", f"--env=PATH=/opt/workerd:{self.hutch.env['PATH']}"
        env = {**self.hutch.env, "HUTCH_HOME": str(self.folder / "isolates")}
        serving = api.serve(self.hutch.argv[0], env, self.folder / "isolates.log", *flags)
        client = self.stack.enter_context(serving)
        return client, self.stack.enter_context(client.sandboxes(1))[0]

    def round_trip(self) -> float:
        sandbox, start = self.sandbox, time.perf_counter()
        check_sum(self.client.run_cell(sandbox, "1 + 1"))
        return time.perf_counter() - start

    def jupyter_round_trip(self) -> float:
        messages: list[api.Json] = []
        kernel, start = self.jupyter, time.perf_counter()
        kernel.execute_interactive("1 + 1", output_hook=messages.append, timeout=api.TIMEOUT_S)
        seconds = time.perf_counter() - start
        check_sum("".join(m["content"].get("data", {}).get("text/plain", "") for m in messages))
        return seconds

    def isolate(self) -> float:
        (client, sandbox), start = self.isolates, time.perf_counter()
        check_sum(client.run_cell(sandbox, "1 + 1", "isolate"))
        return time.perf_counter() - start

    def node(self) -> float:
        """Outside any sandbox, and only until it has answered."""
        argv, start = [find("node"), "-e", "console.log(1 + 1)"], time.perf_counter()
        with subprocess.Popen(argv, env=self.hutch.env, stdout=subprocess.PIPE, text=True) as node:
            check_sum(node.stdout.readline() if node.stdout else "")
            return time.perf_counter() - start

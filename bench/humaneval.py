"""HumanEval's reference solutions: a fresh sandbox each through the SDK, or a bare Python each."""

import functools
import gzip
import json
import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.api import Client
from bench.bubblewrap import PYTHON
from bench.gateway import MissingProgramError
from bench.launch import BenchError, Launcher

JOBS = 8


class HumanEval:
    def __init__(self, hutch: Launcher, client: Client, path: Path | None) -> None:
        self.env, self.client, self.path = hutch.env, client, path

    @functools.cached_property
    def programs(self) -> list[str]:
        if not self.path:
            raise MissingProgramError("needs the problems: --humaneval HumanEval.jsonl.gz")
        form = "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})\n"
        lines = gzip.decompress(self.path.read_bytes()).splitlines()
        return [form.format_map(json.loads(line)) for line in lines]

    def _time_all(self, passes: Callable[[str], bool]) -> float:
        programs, start = self.programs, time.perf_counter()
        with ThreadPoolExecutor(JOBS) as pool:
            if not all(pool.map(passes, programs)):
                raise BenchError("a reference solution failed")
        return time.perf_counter() - start

    def through_the_sdk(self) -> float:
        try:
            from e2b_code_interpreter import Sandbox
        except ImportError:
            raise MissingProgramError("needs the SDK: `pip install e2b-code-interpreter`") from None
        os.environ.update(self.client.env)

        def passes(program: str) -> bool:
            with Sandbox.create() as sandbox:
                return sandbox.run_code(program).error is None

        return self._time_all(passes)

    def bare(self) -> float:
        def passes(program: str) -> bool:
            argv = [PYTHON, "-c", program]
            done = subprocess.run(argv, env=self.env, stdout=subprocess.DEVNULL, check=False)
            return done.returncode == 0

        return self._time_all(passes)

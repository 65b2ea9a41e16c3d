"""What is timed. Each function does the work once, checks the answer, and returns its seconds."""

import dataclasses
import time
from collections.abc import Callable

from bench.api import Client
from bench.bubblewrap import PYTHON
from bench.launch import BenchError, Launcher

IMPORTS = "import pandas as pd, numpy as np"
EXPRESSION = "pd.DataFrame({'v': np.random.randn(1000)}).v.std()"


@dataclasses.dataclass(frozen=True)
class Rig:
    hutch: Launcher
    bubblewrap: Launcher
    minimal_bubblewrap: Launcher
    client: Client


Work = Callable[[Rig], float]


def check_deviation(text: str) -> None:
    """Of 1,000 normal samples. NumPy 2 shows it as `np.float64(1.0)`."""
    try:
        is_right = 0.8 < float(text.removeprefix("np.float64(").rstrip(")\n")) < 1.2
    except ValueError:
        is_right = False
    if not is_right:
        raise BenchError(f"the pandas cell gave {text!r}, not a number near 1")


def hutch_true(rig: Rig) -> float:
    return rig.hutch.time_exit("true")


def bubblewrap_true(rig: Rig) -> float:
    return rig.bubblewrap.time_exit("true")


def minimal_bubblewrap_true(rig: Rig) -> float:
    return rig.minimal_bubblewrap.time_exit("true")


def api_true(rig: Rig) -> float:
    start = time.perf_counter()
    sandbox = rig.client.create()
    rig.client.run_true(sandbox)
    seconds = time.perf_counter() - start
    rig.client.kill(sandbox)
    return seconds


def api_pandas(rig: Rig) -> float:
    start = time.perf_counter()
    sandbox = rig.client.create()
    text = rig.client.run_cell(sandbox, f"{IMPORTS}\n{EXPRESSION}")
    rig.client.kill(sandbox)
    seconds = time.perf_counter() - start
    check_deviation(text)
    return seconds


def bubblewrap_pandas(rig: Rig) -> float:
    """Until the value is printed: Python's shutdown is not held against it."""
    code = f"{IMPORTS}\nprint({EXPRESSION}, flush=True)"
    seconds, text = rig.bubblewrap.time_output(PYTHON, "-c", code)
    check_deviation(text)
    return seconds


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    title: str
    work: Work
    baseline: Work
    target: float | None
    runs: int


CASES = (
    Case("run", "hutch run -- true", hutch_true, bubblewrap_true, 0.9, 300),
    Case("api", "API create, true", api_true, bubblewrap_true, 3, 300),
    Case("pandas", "API create, pandas cell, kill", api_pandas, bubblewrap_pandas, 0.1, 30),
    Case("minimal", "run; bubblewrap without /etc", hutch_true, minimal_bubblewrap_true, None, 300),
)

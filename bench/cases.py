"""What is measured. Each function does the work once, checks the answer, and returns a figure."""

import dataclasses
import time
from collections.abc import Callable

from bench.api import Client, Json
from bench.bubblewrap import PYTHON
from bench.cells import Cells
from bench.gateway import HUGE, SMALL, Lab
from bench.humaneval import HumanEval
from bench.images import Images
from bench.launch import BenchError, Launcher
from bench.levels import Gvisor, Microvm
from bench.lifecycle import Lifecycle
from bench.masses import Masses
from bench.pool import Pool
from bench.project import Projects
from bench.scale import Scale
from bench.templates import Templates
from bench.tools import Tools

IMPORTS = "import pandas as pd, numpy as np"
EXPRESSION = "pd.DataFrame({'v': np.random.randn(1000)}).v.std()"


@dataclasses.dataclass(frozen=True)
class Rig:
    hutch: Launcher
    bubblewrap: Launcher
    minimal_bubblewrap: Launcher
    client: Client
    lab: Lab
    projects: Projects
    images: Images
    templates: Templates
    life: Lifecycle
    cells: Cells
    microvm: Microvm
    gvisor: Gvisor
    tools: Tools
    masses: Masses
    humaneval: HumanEval
    scale: Scale
    pool: Pool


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


def api_true(client: Client) -> float:
    start = time.perf_counter()
    sandbox = client.create()
    client.run(sandbox, "/bin/true")
    seconds = time.perf_counter() - start
    client.kill(sandbox)
    return seconds


def api_pandas(client: Client) -> float:
    start = time.perf_counter()
    sandbox = client.create()
    text = client.run_cell(sandbox, f"{IMPORTS}\n{EXPRESSION}")
    client.kill(sandbox)
    seconds = time.perf_counter() - start
    check_deviation(text)
    return seconds


def unpooled(work: Callable[[Client], float]) -> Work:
    return lambda rig: work(rig.client)


def pooled(work: Callable[[Client], float]) -> Work:
    return lambda rig: rig.pool.time(work)


def bubblewrap_pandas(rig: Rig) -> float:
    """Until the value is printed: Python's shutdown is not held against it."""
    code = f"{IMPORTS}\nprint({EXPRESSION}, flush=True)"
    seconds, text = rig.bubblewrap.time_output(PYTHON, "-c", code)
    check_deviation(text)
    return seconds


def run_pandas(client: Client, sandbox: Json) -> None:
    check_deviation(client.run_cell(sandbox, f"{IMPORTS}\n{EXPRESSION}"))


def idle_bubblewrap_pandas(rig: Rig) -> float:
    code = f"{IMPORTS}\nprint({EXPRESSION}, flush=True)\nopen(0).read()"
    return rig.masses.idle_bubblewrap(30, PYTHON, "-c", code)


def create(rig: Rig) -> float:
    return rig.life.create()


def copy(rig: Rig) -> float:
    return rig.life.copy()


def download(*, tls: bool, direct: bool) -> Work:
    return lambda rig: rig.lab.download(tls=tls, direct=direct)


def build(*flags: str) -> Work:
    return lambda rig: rig.projects.build(*flags)


def start_in(project: str, *flags: str) -> Work:
    return lambda rig: rig.projects.start(getattr(rig.projects, project), *flags)


@dataclasses.dataclass(frozen=True)
class Unit:
    name: str
    size: float
    decimals: int
    more_is_better: bool = False


MILLISECONDS = Unit("ms", 1e-3, 2)
SECONDS = Unit("s", 1, 2)
MEBIBYTES = Unit("MiB", 1 << 20, 1)
KIBIBYTES = Unit("KiB", 1 << 10, 0)
RATE = Unit("1/s", 1, 0, more_is_better=True)
THROUGHPUT = Unit("MiB/s", 1 << 20, 0, more_is_better=True)
REQUEST_RATE = Unit("req/s", 1, 0, more_is_better=True)


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    title: str
    work: Work
    baseline: Work
    target: float | None
    runs: int
    unit: Unit = MILLISECONDS
    warm_up_runs: int = 3


def tenfold(name: str, what: str, work: Callable[[Scale, int], float], usual: int) -> Case:
    title = f"{10 * usual:,} {what}; {usual:,}"
    more, less = (lambda rig: work(rig.scale, 10 * usual)), (lambda rig: work(rig.scale, usual))
    return Case(name, title, more, less, 10, 7, warm_up_runs=1)


CASES = (
    Case("run", "hutch run -- true", hutch_true, bubblewrap_true, 0.7, 300),
    Case("api", "API create, true", unpooled(api_true), bubblewrap_true, 1.5, 300),
    Case("pool", "The same, with a pool", pooled(api_true), bubblewrap_true, 0.75, 300),
    Case(
        "pandas",
        "API create, pandas cell, kill",
        unpooled(api_pandas),
        bubblewrap_pandas,
        1 / 25,
        30,
    ),
    Case(
        "pool-pd",
        "The same, with a pool",
        pooled(api_pandas),
        bubblewrap_pandas,
        1 / 25,
        30,
        warm_up_runs=6,
    ),
    Case(
        "sustain",
        "Create, true, kill; 32 clients",
        lambda rig: rig.masses.lives_a_second(),
        lambda rig: rig.masses.launches_a_second(),
        0.6,
        1,
        RATE,
        0,
    ),
    Case(
        "eval",
        "HumanEval; bare python3",
        lambda rig: rig.humaneval.through_the_sdk(),
        lambda rig: rig.humaneval.bare(),
        1,
        3,
        SECONDS,
        1,
    ),
    Case(
        "rest",
        "Idle, over 2,000",
        lambda rig: rig.masses.idle_sandbox(2000, lambda client, box: client.run(box, "/bin/true")),
        lambda rig: rig.masses.idle_bubblewrap(2000, "sh", "-c", "echo; exec cat"),
        1.5,
        1,
        KIBIBYTES,
        0,
    ),
    Case(
        "idle",
        "Idle after a pandas cell",
        lambda rig: rig.masses.idle_sandbox(200, run_pandas),
        idle_bubblewrap_pandas,
        1 / 8,
        1,
        MEBIBYTES,
        0,
    ),
    tenfold("files", "files listed", Scale.files, 1000),
    tenfold("rules", "network rules", Scale.rules, 100),
    tenfold("layers", "layers", Scale.layers, 12),
    tenfold("output", "MiB of output", Scale.output, 10),
    tenfold("sockets", "connections", Scale.connections, 100),
    Case(
        "cell",
        "A cell's round trip; ipykernel",
        lambda rig: rig.cells.round_trip(),
        lambda rig: rig.cells.jupyter_round_trip(),
        0.5,
        200,
    ),
    Case(
        "microvm",
        "microVM create, true; a boot",
        lambda rig: rig.microvm.create_and_run(),
        lambda rig: rig.microvm.boot_and_run(),
        1 / 15,
        7,
        warm_up_runs=1,
    ),
    Case(
        "seed",
        "The same; making its seed",
        lambda rig: rig.microvm.create_and_run(),
        lambda rig: rig.microvm.seed_and_run(),
        None,
        2,
        warm_up_runs=0,
    ),
    Case(
        "vm-idle",
        "Idle microVM, private; 48 MiB",
        lambda rig: rig.microvm.idle_memory(),
        lambda rig: 48 << 20,
        1,
        1,
        MEBIBYTES,
        0,
    ),
    Case(
        "gvisor",
        "gVisor create, true; runsc run",
        lambda rig: rig.gvisor.create_and_run(),
        lambda rig: rig.gvisor.bare_run(),
        1.3,
        30,
    ),
    Case(
        "gv-idle",
        "Idle gVisor, private; 48 MiB",
        lambda rig: rig.gvisor.idle_memory(),
        lambda rig: 48 << 20,
        None,
        1,
        MEBIBYTES,
        0,
    ),
    Case(
        "isolate",
        "A fresh isolate; node -e",
        lambda rig: rig.cells.isolate(),
        lambda rig: rig.cells.node(),
        0.2,
        100,
    ),
    Case(
        "mcp",
        "MCP initialize; node -e 0",
        lambda rig: rig.tools.mcp_initialize(),
        lambda rig: rig.tools.bare_node(),
        1,
        50,
    ),
    Case(
        "browser",
        "Dashboard among 1,000; 10",
        lambda rig: rig.tools.dashboard_among(1000),
        lambda rig: rig.tools.dashboard_among(10),
        None,
        1,
        warm_up_runs=0,
    ),
    Case("minimal", "run; bubblewrap without /etc", hutch_true, minimal_bubblewrap_true, None, 300),
    Case("build", "Build in --rw .; outside", build("--rw", "."), build(), 1.05, 4, SECONDS, 0),
    Case("review", "Build in --review; outside", build("--review"), build(), 1.15, 4, SECONDS, 0),
    Case("large", "run, 100,000 files; empty", start_in("large"), start_in("empty"), 2, 100),
    Case(
        "large-rw",
        "The same with --rw .",
        start_in("large", "--rw", "."),
        start_in("empty", "--rw", "."),
        None,
        100,
    ),
    Case(
        "import",
        "Import; skopeo copy, tar -x",
        lambda rig: rig.images.hutch_import(),
        lambda rig: rig.images.copy_and_extract(),
        1,
        5,
        SECONDS,
        warm_up_runs=1,
    ),
    Case(
        "size",
        "Create from 2 GiB; 10 MiB",
        lambda rig: rig.templates.create(2048),
        lambda rig: rig.templates.create(10),
        1.2,
        100,
    ),
    Case(
        "disk",
        "Disk of 100 sandboxes; of 1",
        lambda rig: rig.templates.footprint(100)[0],
        lambda rig: rig.templates.footprint(1)[0],
        None,
        1,
        MEBIBYTES,
        0,
    ),
    Case(
        "cache",
        "Page cache of 100; of 1",
        lambda rig: rig.templates.footprint(100)[1],
        lambda rig: rig.templates.footprint(1)[1],
        None,
        1,
        MEBIBYTES,
        0,
    ),
    Case(
        "rebuild",
        "Unchanged rebuild; one second",
        lambda rig: rig.templates.rebuild(),
        lambda rig: 1,
        1,
        20,
    ),
    Case("pause", "Pause; create", lambda rig: rig.life.pause_and_resume()[0], create, 1, 50),
    Case("resume", "Resume; create", lambda rig: rig.life.pause_and_resume()[1], create, 1, 50),
    Case("fork", "Fork, 10 MiB changed; create", lambda rig: rig.life.fork(), create, 3, 30),
    Case(
        "upload",
        "Upload of 256 MiB; cp",
        lambda rig: rig.life.upload_and_download()[0],
        copy,
        0.5,
        3,
        THROUGHPUT,
        1,
    ),
    Case(
        "download",
        "Download of 256 MiB; cp",
        lambda rig: rig.life.upload_and_download()[1],
        copy,
        0.5,
        3,
        THROUGHPUT,
        1,
    ),
    Case(
        "crowd",
        "Create among 1,000; among 10",
        lambda rig: rig.life.create_among(1000),
        lambda rig: rig.life.create_among(10),
        1.5,
        2,
        warm_up_runs=0,
    ),
    Case(
        "list",
        "List among 1,000; among 10",
        lambda rig: rig.life.list_among(1000),
        lambda rig: rig.life.list_among(10),
        1.5,
        2,
        warm_up_runs=0,
    ),
    Case(
        "tls",
        "TLS download; direct",
        download(tls=True, direct=False),
        download(tls=True, direct=True),
        0.7,
        7,
        THROUGHPUT,
        warm_up_runs=1,
    ),
    Case(
        "http",
        "HTTP download; direct",
        download(tls=False, direct=False),
        download(tls=False, direct=True),
        0.7,
        7,
        THROUGHPUT,
        warm_up_runs=1,
    ),
    Case(
        "inject",
        "HTTPS with a secret; nginx",
        lambda rig: rig.lab.injected_requests(),
        lambda rig: rig.lab.proxied_requests(),
        0.8,
        5,
        REQUEST_RATE,
        warm_up_runs=0,
    ),
    Case(
        "allow",
        "run --allow X; sandbox-runtime",
        lambda rig: rig.lab.hutch_start(),
        lambda rig: rig.lab.srt_start(),
        0.05,
        20,
        warm_up_runs=1,
    ),
    Case(
        "memory",
        "gateway's peak, 2 GiB; 16 MiB",
        lambda rig: rig.lab.peak_memory(HUGE),
        lambda rig: rig.lab.peak_memory(SMALL),
        1.25,
        1,
        MEBIBYTES,
        warm_up_runs=0,
    ),
)

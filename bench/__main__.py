"""Measures hutch beside a yardstick, in turns, and prints the ratio of their medians."""

import argparse
import contextlib
import json
import math
import os
import platform
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import api, bubblewrap, network
from bench.cases import CASES, Case, Rig, Unit
from bench.cells import Cells
from bench.gateway import Lab, MissingProgramError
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

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Both sides leave work to the background. It must not land in the other's time.
SETTLE_S = 0.02
ROW = "{:<8} {:<30} {:>5} {:<5} {:>17} {:>17} {:>7}  {}"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    names = [case.name for case in CASES]
    build = Path(__file__).resolve().parent.parent / "build"
    parser.add_argument("--only", action="append", choices=names, help="may be repeated")
    parser.add_argument("--runs", type=positive, metavar="N", help="of each side, in each row")
    parser.add_argument("--build", type=Path, default=build, metavar="DIR", help="or a prefix")
    parser.add_argument("--humaneval", type=Path, metavar="FILE", help="HumanEval.jsonl.gz")
    parser.add_argument("--verbose", action="store_true", help="show bubblewrap's arguments")
    return parser.parse_args()


def describe_setting(hutch: Launcher, bwrap: str, folder: Path) -> str:
    report = folder / "report.json"
    Launcher([*hutch.argv, "--report", str(report)], hutch.env).time_exit("true")
    protections = json.loads(report.read_text())["protections"]
    version = subprocess.check_output([bwrap, "--version"], text=True).strip()
    return (
        f"Linux {platform.release()}, {len(os.sched_getaffinity(0))} CPUs, "
        f"load {os.getloadavg()[0]:.1f}, {version}; uid {os.getuid()}, "
        f"ids: {protections['ids']}, limits: {protections['limits']['memory']['means']}"
    )


@contextlib.contextmanager
def set_up(build: Path, problems: Path | None) -> Iterator[Rig]:
    program = str(build.resolve() / "bin/hutch")
    if not os.access(program, os.X_OK):
        raise BenchError(f"there is no {program}; run scripts/example, or give --build")
    if not (bwrap := shutil.which("bwrap")):
        raise BenchError("bubblewrap is not installed; `scripts/setup test` installs it")
    network.keep_only_loopback()

    # Not in /tmp, which may be a tmpfs: the server's layers belong on a real disk.
    with tempfile.TemporaryDirectory(prefix="hutch-bench-", dir="/var/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "project").mkdir()
        os.chdir(folder / "project")
        env = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "HUTCH_HOME": str(folder / "state")}
        for passed in "HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS":
            if passed in os.environ:
                env[passed] = os.environ[passed]

        hutch = Launcher([program, "run"], env)
        print(describe_setting(hutch, bwrap, folder))
        view = bubblewrap.View.inside(hutch)
        (folder / "lab").mkdir()
        with contextlib.ExitStack() as stack:
            client = stack.enter_context(api.serve(program, env, folder / "server.log"))
            templates = Templates(hutch, client, folder)
            yield Rig(
                hutch,
                bubblewrap.like(bwrap, view),
                bubblewrap.minimal(bwrap, view),
                client,
                Lab(hutch, folder / "lab", stack),
                Projects(hutch, folder),
                Images(hutch, folder / "images", stack),
                templates,
                Lifecycle(client, folder),
                Cells(hutch, client, folder, stack),
                Microvm(hutch, folder / "vm", stack),
                Gvisor(hutch, folder / "gvisor", stack),
                Tools(hutch, client, stack),
                Masses(hutch, client, lambda: bubblewrap.like(bwrap, view)),
                HumanEval(hutch, client, problems),
                Scale(hutch, client, templates, folder),
                Pool(hutch, folder / "pool", stack),
            )


def measure(case: Case, rig: Rig, runs: int) -> tuple[list[float], list[float]]:
    ours: list[float] = []
    theirs: list[float] = []
    sides = [(case.work, ours), (case.baseline, theirs)]
    for _ in range(case.warm_up_runs + runs):
        for work, samples in sides:
            time.sleep(SETTLE_S)
            samples.append(work(rig))
        sides.reverse()
    return ours[case.warm_up_runs :], theirs[case.warm_up_runs :]


def summarise(samples: Sequence[float], unit: Unit) -> str:
    p99 = sorted(samples, reverse=unit.more_is_better)[math.ceil(0.99 * len(samples)) - 1]
    figures = statistics.median(samples), p99
    return " / ".join(f"{figure / unit.size:.{unit.decimals}f}" for figure in figures)


def row(case: Case, ours: Sequence[float], theirs: Sequence[float]) -> str:
    ratio = statistics.median(ours) / statistics.median(theirs)
    if case.target is None:
        verdict = "none"
    else:
        is_met = ratio >= case.target if case.unit.more_is_better else ratio <= case.target
        verdict = f"{case.target:.3g}x, {'met' if is_met else 'MISSED'}"
    figures = summarise(ours, case.unit), summarise(theirs, case.unit)
    cells = len(ours), case.unit.name, *figures, f"{ratio:.3f}x", verdict
    return ROW.format(case.name, case.title, *cells)


def main() -> None:
    options = parse_options()
    with set_up(options.build, options.humaneval and options.humaneval.resolve()) as rig:
        if options.verbose:
            print(shlex.join(rig.bubblewrap.argv))
        print("Figures are median / p99. The yardstick is bubblewrap, or follows the ';'.\n")
        print(ROW.format("Name", "Work", "Runs", "Unit", "hutch", "Yardstick", "Ratio", "Target"))
        for case in CASES:
            if options.only and case.name not in options.only:
                continue
            try:
                print(row(case, *measure(case, rig, options.runs or case.runs)), flush=True)
            except MissingProgramError as error:
                print(f"{case.name:<8} {case.title:<30} {error}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

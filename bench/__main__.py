"""Times hutch beside bubblewrap, in turns, and prints the ratio of their medians."""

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
from bench.cases import CASES, Case, Rig
from bench.launch import BenchError, Launcher

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
WARM_UP_RUNS = 3
# Both sides leave work to the background. It must not land in the other's time.
SETTLE_S = 0.02
ROW = "{:<8} {:<30} {:>5} {:>17} {:>17} {:>7}  {}"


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
def set_up(build: Path) -> Iterator[Rig]:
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
        with api.serve(program, env, folder / "server.log") as client:
            yield Rig(hutch, bubblewrap.like(bwrap, view), bubblewrap.minimal(bwrap, view), client)


def measure(case: Case, rig: Rig, runs: int) -> tuple[list[float], list[float]]:
    ours: list[float] = []
    theirs: list[float] = []
    sides = [(case.work, ours), (case.baseline, theirs)]
    for _ in range(WARM_UP_RUNS + runs):
        for work, samples in sides:
            time.sleep(SETTLE_S)
            samples.append(work(rig))
        sides.reverse()
    return ours[WARM_UP_RUNS:], theirs[WARM_UP_RUNS:]


def summarise(samples: Sequence[float]) -> str:
    p99 = sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
    return f"{statistics.median(samples) * 1000:.2f} / {p99 * 1000:.2f}"


def row(case: Case, ours: Sequence[float], theirs: Sequence[float]) -> str:
    ratio = statistics.median(ours) / statistics.median(theirs)
    if case.target is None:
        verdict = "none"
    else:
        verdict = f"{case.target:g}x, {'met' if ratio <= case.target else 'MISSED'}"
    cells = len(ours), summarise(ours), summarise(theirs), f"{ratio:.3f}x", verdict
    return ROW.format(case.name, case.title, *cells)


def main() -> None:
    options = parse_options()
    with set_up(options.build) as rig:
        if options.verbose:
            print(shlex.join(rig.bubblewrap.argv))
        print("Times are median / p99, in milliseconds.\n")
        print(ROW.format("Name", "Work", "Runs", "hutch", "bubblewrap", "Ratio", "Target"))
        for case in CASES:
            if not options.only or case.name in options.only:
                print(row(case, *measure(case, rig, options.runs or case.runs)), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

"""Measures the level `kubernetes`, through the server that E2B_API_URL and E2B_API_KEY name.

Its template `base` must have a warm pool. Costs are those of this whole machine, so they mean
something only if the cluster runs on it and nothing else does.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from bench import api
from bench.memory import meminfo_bytes

TARGET = 1 / 5
# No pool has pods of this size.
COLD = {"hutch.memory": "500M"}


def busy_seconds() -> float:
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def busy_during(work: Callable[[], object]) -> tuple[float, float]:
    """The processor time that the machine used, and the time that passed."""
    busy, start = busy_seconds(), time.monotonic()
    work()
    return busy_seconds() - busy, time.monotonic() - start


class Rig:
    def __init__(self, settle_s: float) -> None:
        self.client = api.Client(os.environ["E2B_API_URL"], os.environ["E2B_API_KEY"])
        self.settle_s = settle_s
        self.times: dict[bool, list[float]] = {False: [], True: []}

    def start(self, is_cold: bool) -> api.Json:
        body = {"templateID": "base", "timeout": 900, "metadata": COLD if is_cold else {}}
        sandbox: api.Json = self.client.control("POST", "/sandboxes", body)
        self.client.run(sandbox, "/bin/true")
        return sandbox

    def settle(self) -> None:
        """While the pool is filled again, and the last pod is removed."""
        time.sleep(self.settle_s)

    def compare(self, runs: int) -> None:
        for is_cold in [False, True] * runs:
            start = time.perf_counter()
            sandbox = self.start(is_cold)
            self.times[is_cold].append(time.perf_counter() - start)
            self.client.kill(sandbox)
            self.settle()

    def idle_cost(self, count: int, idle_cores: float) -> tuple[float, float]:
        """The bytes and the cores that each idle sandbox takes."""
        before = meminfo_bytes("MemAvailable")
        made = [self.start(is_cold=False) for _ in range(count)]
        self.settle()
        self.settle()
        busy, passed = busy_during(self.settle)
        taken = before - meminfo_bytes("MemAvailable")
        for sandbox in made:
            self.client.kill(sandbox)
        return taken / count, (busy / passed - idle_cores) / count


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.kubernetes", description=__doc__)
    parser.add_argument("--runs", type=int, default=6, help="of each side")
    parser.add_argument("--idle", type=int, default=20, help="sandboxes, for their cost")
    parser.add_argument("--settle", type=float, default=5, metavar="SECONDS")
    options = parser.parse_args()
    rig = Rig(options.settle)

    rig.settle()
    busy, passed = busy_during(rig.settle)
    idle_cores = busy / passed
    busy, passed = busy_during(lambda: rig.compare(options.runs))
    warm, cold = (statistics.median(rig.times[is_cold]) for is_cold in (False, True))
    for name, is_cold, median in ("From the pool", False, warm), ("A cold pod", True, cold):
        print(f"{name}: {median * 1000:.0f} ms, at most {max(rig.times[is_cold]) * 1000:.0f}")
    print(f"Ratio: {warm / cold:.3f}x; {TARGET}x {'met' if warm / cold <= TARGET else 'MISSED'}")
    print(f"The cluster by itself: {idle_cores:.2f} cores")
    print(f"A sandbox's life: {(busy - idle_cores * passed) / (2 * options.runs):.2f} CPU seconds")
    size, cores = rig.idle_cost(options.idle, idle_cores)
    print(f"An idle sandbox: {size / (1 << 20):.1f} MiB, {cores:.4f} cores")


if __name__ == "__main__":
    main()

"""What the kernel says of the whole machine's memory."""

import time
from pathlib import Path

SETTLE_S = 3


def meminfo_bytes(name: str) -> int:
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return int(fields[f"{name}:"]) << 10


def available_bytes() -> int:
    time.sleep(SETTLE_S)
    return meminfo_bytes("MemAvailable")

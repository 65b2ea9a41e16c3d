"""What the kernel says of the whole machine's memory."""

import mmap
import re
import time
from pathlib import Path

SETTLE_S = 3


def meminfo_bytes(name: str) -> int:
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return int(fields[f"{name}:"]) << 10


def available_bytes() -> int:
    """With the free pages that each processor keeps, which can be hundreds of MiB."""
    time.sleep(SETTLE_S)
    kept = re.findall(r"^ +count: +(\d+)", Path("/proc/zoneinfo").read_text(), re.MULTILINE)
    return meminfo_bytes("MemAvailable") + sum(map(int, kept)) * mmap.PAGESIZE

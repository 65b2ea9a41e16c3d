"""What the kernel says of the whole machine's memory."""

from pathlib import Path


def meminfo_bytes(name: str) -> int:
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return int(fields[f"{name}:"]) << 10

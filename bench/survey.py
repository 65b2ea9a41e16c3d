"""Runs inside a sandbox, and prints what it sees there as JSON."""

import json
import os
import re
import socket
from collections.abc import Collection, Iterator
from pathlib import Path

NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")


def mounts() -> dict[str, tuple[str, bool]]:
    """By mount point: the file system's type, and whether it is writable."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        fields = line.split()
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), fields[4])
        found[point] = (fields[fields.index("-") + 1], "rw" in fields[5].split(","))
    return found


def walk(folder: Path, binds: Collection[str]) -> Iterator[tuple[str, tuple[str, str]]]:
    for path in sorted(folder.iterdir()):
        name = str(path)
        if path.is_symlink():
            yield name, ("link", os.readlink(path))
        elif name in binds:
            yield name, ("mount", "")
        elif path.is_dir():
            yield name, ("folder", "")
            yield from walk(path, binds)
        else:
            yield name, ("file", path.read_text())


def main() -> None:
    table = mounts()
    scratch = [point for point, kind in table.items() if kind == ("tmpfs", True)]
    scratch = [point for point in scratch if Path(point).is_dir()]
    survey = {
        "entries": dict(walk(Path("/"), table.keys() - {*scratch, "/dev"})),
        "scratch": scratch,
        "env": dict(os.environ),
        "hostname": socket.gethostname(),
        "namespaces": {name: os.readlink(f"/proc/self/ns/{name}") for name in NAMESPACES},
    }
    print(json.dumps(survey))


if __name__ == "__main__":
    main()

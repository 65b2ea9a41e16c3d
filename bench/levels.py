"""The levels that have a kernel of their own, each on a server of its own."""

import contextlib
import functools
import itertools
import json
import os
import re
import subprocess
import time
from pathlib import Path

from bench import api
from bench.gateway import descendants, find
from bench.launch import Launcher
from bench.lifecycle import timed

IDLE_SANDBOXES = 8
SETTLE_S = 3


def private_bytes(pid: int) -> int:
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(int(kib) << 10 for kib in re.findall(r"^Private_\w+: +(\d+)", rollup, re.MULTILINE))


class Level:
    def __init__(
        self, hutch: Launcher, folder: Path, stack: contextlib.ExitStack, *flags: str
    ) -> None:
        self.hutch = hutch
        self.folder = folder
        self.stack = stack
        self.flags = flags
        self.env = {**hutch.env, "HUTCH_HOME": str(folder / "state")}

    def prepare(self) -> None:
        self.folder.mkdir()

    @functools.cached_property
    def client(self) -> api.Client:
        self.prepare()
        serving = api.serve(self.hutch.argv[0], self.env, self.folder / "log", *self.flags)
        return self.stack.enter_context(serving)

    def create_and_run(self) -> float:
        client, start = self.client, time.perf_counter()
        sandbox = client.create("host")
        client.run(sandbox, "/bin/true")
        seconds = time.perf_counter() - start
        client.kill(sandbox)
        return seconds

    def idle_memory(self) -> float:
        """What no other process maps, over all that a sandbox adds on the host."""
        self.create_and_run()
        time.sleep(SETTLE_S)
        before = set(descendants(os.getpid()))
        with self.client.sandboxes(IDLE_SANDBOXES) as sandboxes:
            for sandbox in sandboxes:
                self.client.run(sandbox, "/bin/true")
            time.sleep(SETTLE_S)
            added = set(descendants(os.getpid())) - before
            return sum(map(private_bytes, added)) / IDLE_SANDBOXES


class Microvm(Level):
    def __init__(self, hutch: Launcher, folder: Path, stack: contextlib.ExitStack) -> None:
        super().__init__(hutch, folder, stack, "--isolation=microvm", "--emulate")
        self.sizes_mib = itertools.count(510, -2)

    def prepare(self) -> None:
        super().prepare()
        find("qemu-system-x86_64")
        if kernel := os.environ.get("HUTCH_GUEST_KERNEL"):
            self.env["HUTCH_GUEST_KERNEL"] = kernel
        else:
            subprocess.run([self.hutch.argv[0], "kernel", "prepare"], env=self.env, check=True)

    def boot_and_run(self) -> float:
        """The same guest from its disk alone, which is the least that a cold boot can do."""
        with self.client.sandboxes(1) as (sandbox,):
            path = f"/sandboxes/{sandbox['sandboxID']}"
            self.client.control("POST", f"{path}/pause", {"memory": False})

            def boot() -> None:
                self.client.run(self.client.control("POST", f"{path}/connect", {}), "/bin/true")

            return timed(boot)

    def seed_and_run(self) -> float:
        """A size that has no seed yet: it boots, warms its interpreter, and is saved."""
        metadata = {"hutch.memory": f"{next(self.sizes_mib)}M"}
        body = {"templateID": "host", "metadata": metadata}
        client, start = self.client, time.perf_counter()
        sandbox = client.control("POST", "/sandboxes", body)
        client.run(sandbox, "/bin/true")
        seconds = time.perf_counter() - start
        client.kill(sandbox)
        return seconds


class Gvisor(Level):
    def __init__(self, hutch: Launcher, folder: Path, stack: contextlib.ExitStack) -> None:
        super().__init__(hutch, folder / "served", stack, "--isolation=gvisor")
        self.bundle = folder
        self.serials = itertools.count()
        folder.mkdir()

    def prepare(self) -> None:
        super().prepare()
        find("runsc")

    @functools.cached_property
    def runsc(self) -> list[str]:
        """With the host's root, and no network, cgroup or writable layer."""
        config = {
            "ociVersion": "1.0.0",
            "process": {"args": ["/bin/true"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
            "root": {"path": "/", "readonly": True},
            "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}],
            "linux": {
                "namespaces": [{"type": t} for t in ("pid", "network", "ipc", "uts", "mount")]
            },
        }
        (self.bundle / "config.json").write_text(json.dumps(config))
        flags = [f"--root={self.bundle}/state", "--network=none", "--ignore-cgroups"]
        # A current runsc leaves a mount there.
        unmount = ["umount", "--quiet", str(self.bundle / "state/null-netns")]
        self.stack.callback(subprocess.run, unmount, stderr=subprocess.DEVNULL, check=False)
        rootless = ["--rootless"] if os.getuid() else []
        return [find("runsc"), *flags, *rootless, "run", f"--bundle={self.bundle}"]

    def bare_run(self) -> float:
        argv = [*self.runsc, f"bare-{next(self.serials)}"]
        return timed(lambda: subprocess.run(argv, stdin=subprocess.DEVNULL, check=True))

"""A Debian host with systemd and cgroup v2, emulated by QEMU and cut off from every network."""

import base64
import contextlib
import io
import json
import os
import shlex
import shutil
import socket
import subprocess
import tarfile
import tempfile
import time
from typing import Any, Self

from .image import KEYRING, ensure_image, search_path

MEMORY = "2G"
KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet panic=-1 fsck.mode=skip mitigations=off "
    "no_timer_check cryptomgr.notests systemd.show_status=error"
)
REPLY_GRACE = 30  # Seconds beyond a script's own limit before the guest counts as hung.


def missing_tools() -> list[str]:
    """Name the Debian packages that the rig needs and this machine lacks."""
    tools = {
        "qemu-system-x86_64": "qemu-system-x86",
        "mmdebstrap": "mmdebstrap",
        "mke2fs": "e2fsprogs",
        "setpriv": "util-linux",
    }
    if os.geteuid() != 0:
        tools["newuidmap"] = "uidmap"
    missing = [name for tool, name in tools.items() if not shutil.which(tool, path=search_path())]
    return missing if KEYRING.exists() else [*missing, "debian-archive-keyring"]


class EmulatedHost:
    """Boots on entry and is thrown away on exit. Use it from the thread that entered it."""

    def __init__(self, cpus: int = 1, boot_timeout: float = 180) -> None:
        self.cpus = cpus
        self.boot_timeout = boot_timeout

    def __enter__(self) -> Self:
        image = ensure_image()
        with contextlib.ExitStack() as stack:
            self._console = stack.enter_context(tempfile.TemporaryFile("a+b"))
            self._port, theirs = socket.socketpair()
            stack.enter_context(self._port)
            command = (
                "setpriv --pdeathsig KILL qemu-system-x86_64 -nodefaults -no-user-config "
                f"-M q35,sata=off,smbus=off -accel tcg -cpu max -smp {self.cpus} -m {MEMORY} "
                "-nic none -display none -serial stdio -kernel vmlinuz -initrd initrd "
                "-drive file=disk.raw,format=raw,if=virtio,snapshot=on -device virtio-serial-pci "
                f"-chardev socket,id=port,fd={theirs.fileno()} -device virtserialport,chardev=port"
            )
            with theirs:
                self._qemu = subprocess.Popen(
                    [*command.split(), "-append", KERNEL_ARGUMENTS],
                    cwd=image,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=self._console,
                    stderr=subprocess.STDOUT,
                )
            stack.callback(self._stop)
            self._exchange(b"", self.boot_timeout, "did not boot")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def put(self, local_dir: str | os.PathLike[str], guest_dir: str) -> None:
        """Copy a folder's contents in, owned by root, with their modes plus `a+rX`."""

        def share(entry: tarfile.TarInfo) -> tarfile.TarInfo:
            entry.mode |= 0o555 if entry.isdir() or entry.mode & 0o111 else 0o444
            return entry

        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name in sorted(os.listdir(local_dir)):
                tar.add(os.path.join(local_dir, name), name, filter=share)
        target = shlex.quote(guest_dir)
        script = f"mkdir -p {target} && tar -xp --no-same-owner -C {target}"
        done = self.run(script, timeout=300, stdin=archive.getvalue())
        if done.returncode:
            raise RuntimeError(f"cannot copy {local_dir} to {guest_dir}: {done.stderr}")

    def run(
        self,
        script: str,
        user: str = "root",
        login: bool = False,
        timeout: float = 120,
        stdin: bytes = b"",
    ) -> subprocess.CompletedProcess[str]:
        """Run a bash script in the user's home: under logind if `login`, else in a service.

        A script that overruns is killed and raises `subprocess.TimeoutExpired`.
        """
        request = {"script": script, "user": user, "login": login, "timeout": timeout}
        line = json.dumps(request | {"stdin": base64.b64encode(stdin).decode()}) + "\n"
        reply = self._exchange(line.encode(), timeout + REPLY_GRACE, "stopped answering")
        if not reply:
            raise RuntimeError(f"the emulated host restarted; its console:\n{self.console_tail()}")
        if "error" in reply:
            raise RuntimeError(f"cannot start the script: {reply['error']}")
        if reply["status"] is None:
            raise subprocess.TimeoutExpired(script, timeout, reply["stdout"], reply["stderr"])
        return subprocess.CompletedProcess(
            script, reply["status"], reply["stdout"], reply["stderr"]
        )

    def cut_power(self) -> None:
        """Reset the host without letting it write anything more, and wait until it is back."""
        request = {"script": "echo b > /proc/sysrq-trigger", "user": "root", "login": False}
        line = json.dumps(request | {"timeout": REPLY_GRACE, "stdin": ""}) + "\n"
        if reply := self._exchange(line.encode(), self.boot_timeout, "did not boot again"):
            raise RuntimeError(f"cannot reset the emulated host: {reply}")

    def console_tail(self) -> str:
        """Return the end of what the serial console and QEMU have printed."""
        self._console.seek(0)
        return self._console.read()[-4000:].decode(errors="replace")

    def _exchange(self, request: bytes, timeout: float, failure: str) -> dict[str, Any]:
        """Send a line and read one back. Any failure stops QEMU, so no reply arrives late."""
        deadline = time.monotonic() + timeout
        reply = bytearray()
        try:
            self._port.settimeout(timeout)
            if request:
                self._port.sendall(request)
            while not reply.endswith(b"\n"):
                self._port.settimeout(max(deadline - time.monotonic(), 0.001))
                if not (data := self._port.recv(1 << 16)):
                    raise ConnectionError("QEMU exited")
                reply += data
        except BaseException as error:
            self._stop()
            if not isinstance(error, OSError):
                raise
            message = f"the emulated host {failure} ({error}); its console:\n{self.console_tail()}"
            raise RuntimeError(message) from error
        return json.loads(reply)

    def _stop(self) -> None:
        self._qemu.kill()
        self._qemu.wait(30)

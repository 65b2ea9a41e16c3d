"""The service inside the emulated host: one JSON line in, one JSON line out, on a virtio port."""

import base64
import contextlib
import glob
import json
import os
import pwd
import select
import signal
import subprocess
import time
from typing import Any


def run(script: str, user: str, login: bool, timeout: float, stdin: str) -> dict[str, Any]:
    """Run a bash script until it exits; what it leaves in the background is not waited for."""
    account = pwd.getpwnam(user)
    if login:  # The PAM stack of `runuser --login` has pam_systemd, as sshd's does.
        command = ["runuser", "--login", user, "--command", script]
    else:
        ids = [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--init-groups"]
        command = ["setpriv", *ids, "--reset-env", "bash", "-c", script]
    with open(os.memfd_create("stdin"), "w+b") as source:
        source.write(base64.b64decode(stdin))
        source.seek(0)
        child = subprocess.Popen(
            command,
            cwd=account.pw_dir,
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    with child, open(os.pidfd_open(child.pid)) as exited:
        output = {child.stdout: bytearray(), child.stderr: bytearray()}
        for pipe in output:
            os.fchown(pipe.fileno(), account.pw_uid, account.pw_gid)  # for `> /dev/stderr`
        watched = [exited, *output]
        deadline = time.monotonic() + timeout
        while exited in watched and (left := deadline - time.monotonic()) > 0:
            for ready in select.select(watched, [], [], left)[0]:
                # One read empties a pipe, so the round that sees the exit has all the output.
                if ready is not exited and (data := os.read(ready.fileno(), 1 << 20)):
                    output[ready] += data
                else:
                    watched.remove(ready)
        timed_out = exited in watched
        if timed_out:
            kill(child.pid)
    stdout, stderr = (data.decode(errors="replace") for data in output.values())
    return {"status": None if timed_out else child.returncode, "stdout": stdout, "stderr": stderr}


def kill(leader: int) -> None:
    """Kill a script's process group, and its whole scope if it is a login."""
    with contextlib.suppress(OSError), open(f"/proc/{leader}/cgroup") as membership:
        group = membership.read().strip().removeprefix("0::")
        if os.path.basename(group).startswith("session-"):
            with open(f"/sys/fs/cgroup{group}/cgroup.kill", "w") as switch:
                switch.write("1")
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def main() -> None:
    """Greet, then answer requests until the other end closes."""
    port = os.open(glob.glob("/dev/vport*")[0], os.O_RDWR)
    with open(port, "rb", 1 << 16) as requests, open(os.dup(port), "w") as replies:
        print("{}", file=replies, flush=True)
        for line in requests:
            try:
                reply = run(**json.loads(line))
            except (KeyError, OSError, ValueError) as error:
                reply = {"error": repr(error)}
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()

r"""Runs a repository's tests on each candidate patch, in a clean fork of one prepared sandbox.

    hutch serve -- python examples/try_patches.py REPOSITORY a.patch b.patch \
        --setup 'pip install -e .' --test 'python3 -m pytest'

The commit at HEAD is uploaded and set up once. The exit status is 0 if every patch got a verdict,
and 1 if a sandbox could not give one.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2b import CommandExitException, Sandbox

FOLDER = "/home/user/repository"
TIMED_OUT = 124  # the status of coreutils' `timeout`
GRACE_S = 60


def status_of(sandbox: Sandbox, command: str, timeout_s: int) -> int:
    try:
        sandbox.commands.run(
            f'timeout --kill-after=1 {timeout_s} bash -c "$COMMAND"',
            envs={"COMMAND": command},
            cwd=FOLDER,
            timeout=timeout_s + GRACE_S,
        )
    except CommandExitException as ended:
        return ended.exit_code
    return 0


def judge(prepared: Sandbox, patch: bytes, test: str, timeout_s: int) -> str:
    [fork] = prepared.fork(timeout=timeout_s + 2 * GRACE_S)
    if isinstance(fork, Exception):
        raise fork
    with fork:
        fork.files.write("/tmp/candidate.patch", patch)
        if status_of(fork, "git apply /tmp/candidate.patch", GRACE_S) != 0:
            return "does not apply"
        return {0: "passed", TIMED_OUT: "timed out"}.get(status_of(fork, test, timeout_s), "failed")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("repository", type=Path)
    parser.add_argument("patches", type=Path, nargs="+", metavar="PATCH")
    parser.add_argument("--setup", default=":", metavar="COMMAND", help="run once, before forking")
    parser.add_argument("--test", default="python3 -m unittest", metavar="COMMAND")
    parser.add_argument("--timeout", type=int, default=300, metavar="SECONDS", help="for each")
    options = parser.parse_args()
    try:
        patches = [path.read_bytes() for path in options.patches]
        archive = subprocess.check_output(["git", "-C", options.repository, "archive", "HEAD"])
    except (OSError, subprocess.CalledProcessError) as error:
        parser.error(str(error))

    with Sandbox.create(timeout=3600) as prepared, ThreadPoolExecutor(4) as pool:
        prepared.files.write("/tmp/head.tar", archive)
        prepared.commands.run(f"mkdir {FOLDER} && tar -xf /tmp/head.tar -C {FOLDER}")
        if status := status_of(prepared, options.setup, options.timeout):
            sys.exit(f"the set-up ended with status {status}")
        verdicts = [
            pool.submit(judge, prepared, patch, options.test, options.timeout) for patch in patches
        ]
        for path, verdict in zip(options.patches, verdicts, strict=True):
            fault = verdict.exception()
            print(f"{path}: {f'error: {fault!a}' if fault else verdict.result()}", flush=True)
    return int(any(verdict.exception() for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())

"""Evaluates a HumanEval file through the E2B SDK, with a fresh sandbox for each program.

    hutch serve -- python examples/humaneval.py HumanEval.jsonl.gz

The exit status is 0 if every program got a verdict, whether it passed or failed; 1 if a sandbox
could not give one; and 2 for bad input.
"""

import argparse
import collections
import dataclasses
import enum
import gzip
import json
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2b import CommandExitException, Sandbox

GZIP_MAGIC = b"\x1f\x8b"
BROKEN_BODY = "    return None\n"
TIMED_OUT = 124  # the status of coreutils' `timeout`
GRACE_S = 60

# Runs in the sandbox. Its first line tells a Python that never started from a program that died.
# A pass needs the second, so a program that calls exit(0) before it is checked has failed.
RUNNER = """
import os, sys
source = sys.stdin.buffer.read()
report = os.fdopen(os.dup(1), "w", buffering=1, errors="backslashreplace")
print("started", file=report)
for fd in 1, 2:
    os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
try:
    exec(compile(source, "program.py", "exec"), {})
except BaseException as error:
    print(f"raised {error!r:.200}", file=report)
else:
    print("passed", file=report)
os._exit(0)
"""


class InputError(Exception):
    pass


class Verdict(enum.Enum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"  # says nothing about the program


@dataclasses.dataclass(frozen=True)
class Program:
    task_id: str
    source: str


def read_records(path: Path, fields: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each object of a JSON Lines file, gzipped or not, with its place for messages."""
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(GZIP_MAGIC) else data
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None
    if not data.strip():
        raise InputError(f"{path} is empty")
    for number, line in enumerate(data.splitlines(), 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            record = json.loads(line)
        except ValueError as error:
            raise InputError(f"{place}: not JSON ({getattr(error, 'msg', error)})") from None
        if not isinstance(record, dict):
            raise InputError(f"{place}: expected an object with {', '.join(fields)}")
        for field in fields:
            if not isinstance(record.get(field), str):
                raise InputError(f"{place}: `{field}` is missing, or is not a string")
        yield place, record


def read_programs(path: Path, samples: Path | None, broken: bool) -> list[Program]:
    fields = ["task_id", "prompt", "test", "entry_point"]
    if not samples and not broken:
        fields.append("canonical_solution")
    problems: dict[str, dict[str, str]] = {}
    for place, problem in read_records(path, fields):
        if problems.setdefault(problem["task_id"], problem) is not problem:
            raise InputError(f"{place}: {problem['task_id']} appears twice")

    def complete(problem: dict[str, str], body: str) -> Program:
        source = f"{problem['prompt']}{body}\n{problem['test']}\ncheck({problem['entry_point']})\n"
        return Program(problem["task_id"], source)

    if not samples:
        return [
            complete(problem, BROKEN_BODY if broken else problem["canonical_solution"])
            for problem in problems.values()
        ]
    programs = []
    for place, sample in read_records(samples, ["task_id", "completion"]):
        if sample["task_id"] not in problems:
            raise InputError(f"{place}: {path} has no problem {sample['task_id']}")
        programs.append(complete(problems[sample["task_id"]], sample["completion"]))
    return programs


def run_in_sandbox(program: Program, timeout_s: int) -> tuple[int, str, str]:
    """The runner's exit status, stdout and stderr."""
    command = f'timeout --kill-after=1 {timeout_s} python3 -c "$RUNNER" < program.py'
    with Sandbox.create(timeout=timeout_s + 2 * GRACE_S) as sandbox:
        sandbox.files.write("program.py", program.source.encode(errors="surrogatepass"))
        try:
            done = sandbox.commands.run(
                command, envs={"RUNNER": RUNNER}, timeout=timeout_s + GRACE_S
            )
        except CommandExitException as ended:
            return ended.exit_code, ended.stdout, ended.stderr
        return done.exit_code, done.stdout, done.stderr


def evaluate(program: Program, timeout_s: int) -> tuple[Verdict, str]:
    try:
        status, stdout, stderr = run_in_sandbox(program, timeout_s)
    except Exception as error:  # the SDK's own, and those of its HTTP clients
        return Verdict.ERROR, f"{type(error).__name__}: {error}"
    match stdout.splitlines():
        case ["started", "passed"]:
            return Verdict.PASSED, ""
        case ["started", reason, *_]:
            return Verdict.FAILED, reason
        case ["started"] if status == TIMED_OUT:
            return Verdict.FAILED, f"timed out after {timeout_s} s"
        case ["started"]:
            return Verdict.FAILED, f"ended with status {status} before it was checked"
        case _:
            return Verdict.ERROR, f"Python did not start (status {status}): {stderr.strip()}"


def printable(text: str) -> str:
    """The programs choose this text, and it goes to a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path, help="the problems, as .jsonl or .jsonl.gz")
    bodies = parser.add_mutually_exclusive_group()
    bodies.add_argument("--broken", action="store_true", help="break every solution's body")
    bodies.add_argument(
        "--samples", type=Path, metavar="FILE", help="lines of task_id and completion to evaluate"
    )
    parser.add_argument("--jobs", type=positive, default=8, metavar="N", help="sandboxes at once")
    parser.add_argument("--timeout", type=positive, default=10, metavar="SECONDS", help="for each")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    try:
        programs = read_programs(options.path, options.samples, options.broken)
    except InputError as error:
        print(f"humaneval: {error}", file=sys.stderr)
        return 2

    start = time.monotonic()
    counts: collections.Counter[Verdict] = collections.Counter()
    pool = ThreadPoolExecutor(options.jobs)
    try:
        outcomes = pool.map(lambda program: evaluate(program, options.timeout), programs)
        for program, (verdict, reason) in zip(programs, outcomes, strict=True):
            counts[verdict] += 1
            if verdict is not Verdict.PASSED:
                print(printable(f"{program.task_id} {verdict.value}: {reason}"), flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    print(
        f"{counts[Verdict.PASSED]} passed, {counts[Verdict.FAILED]} failed, "
        f"{counts[Verdict.ERROR]} errors in {time.monotonic() - start:.1f} s"
    )
    return 1 if counts[Verdict.ERROR] else 0


if __name__ == "__main__":
    sys.exit(main())

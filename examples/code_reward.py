"""Rewards completions for reinforcement learning, in the manner of huggingface/open-r1.

    hutch serve -- python examples/code_reward.py completions.jsonl

Each line has a `completion`, whose last fenced block of Python is the program, and `test_cases`,
a list of `input` and `output`. Each completion gets a fresh sandbox, and each case a subprocess.
The reward is the share of cases that pass. A line of JSON is printed for each completion.

A fault of the sandbox gives an `error` and exit status 1, never a reward of 0: that would teach
the model that a right answer is wrong.
"""

import argparse
import asyncio
import json
import re
import sys
from pathlib import Path
from typing import Any

from e2b_code_interpreter import AsyncSandbox

GRACE_S = 120
# The limit is on CPU time, which does not grow when the machine is busy. The expected outputs stay
# outside the sandbox, where no program can read them.
RUNNER = """
import json, resource, subprocess, sys, tempfile

def output_of(program, given, cpu_s):
    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_s, cpu_s))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    with tempfile.TemporaryFile() as out:
        try:
            done = subprocess.run(
                [sys.executable, "-c", program], input=given.encode(), preexec_fn=limit,
                stdout=out, stderr=subprocess.DEVNULL, timeout=WAIT_FACTOR * cpu_s,
            )
        except subprocess.TimeoutExpired:
            return None
        out.seek(0)
        return out.read().decode(errors="replace") if done.returncode == 0 else None

program, inputs, cpu_s, WAIT_FACTOR = json.load(open("job.json"))
[output_of(program, given, cpu_s) for given in inputs]
"""
WAIT_FACTOR = 10  # for a program that sleeps


def lines_of(text: str) -> list[str]:
    return [line.strip() for line in text.strip().splitlines()]


async def reward(completion: str, cases: list[dict[str, str]], cpu_s: int) -> float:
    blocks = re.findall(r"```python\n(.*?)```", completion, re.DOTALL)
    if not blocks or "\0" in blocks[-1]:
        return 0.0
    job = [blocks[-1], [case["input"] for case in cases], cpu_s, WAIT_FACTOR]
    timeout = len(cases) * WAIT_FACTOR * cpu_s + GRACE_S
    async with await AsyncSandbox.create(timeout=timeout, allow_internet_access=False) as sandbox:
        await sandbox.files.write("job.json", json.dumps(job))
        execution = await sandbox.run_code(RUNNER, timeout=timeout)
    if execution.error:
        raise RuntimeError(f"{execution.error.name}: {execution.error.value}")
    [result] = execution.results
    passed = sum(
        output is not None and lines_of(output) == lines_of(case["output"])
        for output, case in zip(result.json or [], cases, strict=True)
    )
    return passed / len(cases)


async def reward_all(records: list[dict[str, Any]], jobs: int, cpu_s: int) -> list[dict[str, Any]]:
    slots = asyncio.Semaphore(jobs)

    async def one(record: dict[str, Any]) -> dict[str, Any]:
        async with slots:
            try:
                return {"reward": await reward(record["completion"], record["test_cases"], cpu_s)}
            except Exception as error:  # the SDK's own, and those of its HTTP clients
                return {"error": f"{type(error).__name__}: {error}"}

    return await asyncio.gather(*map(one, records))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path)
    parser.add_argument("--jobs", type=int, default=96, metavar="N", help="sandboxes at once")
    parser.add_argument("--timeout", type=int, default=5, metavar="SECONDS", help="of CPU, a case")
    options = parser.parse_args()
    if min(options.jobs, options.timeout) < 1:
        parser.error("--jobs and --timeout must be at least 1")
    try:
        records = [json.loads(line) for line in options.path.read_bytes().splitlines() if line]
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.path}: {error}")

    outcomes = asyncio.run(reward_all(records, options.jobs, options.timeout))
    for outcome in outcomes:
        print(json.dumps(outcome))
    return int(any("error" in outcome for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())

"""The programs in examples/, run as the README runs them."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import harness
import pytest

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
HUMANEVAL = [sys.executable, EXAMPLES / "humaneval.py"]


def problem(name, parameters, solution, *assertions):
    return {
        "task_id": f"Own/{name}",
        "prompt": f'def {name}({parameters}):\n    """See the test."""\n',
        "entry_point": name,
        "canonical_solution": f"    {solution}\n",
        "test": "def check(candidate):\n" + "".join(f"    assert {a}\n" for a in assertions),
    }


PROBLEMS = [
    problem("double", "n", "return 2 * n", "candidate(0) == 0", "candidate(21) == 42"),
    problem("initials", "s", "return ''.join(w[0] for w in s.split())", "candidate('é b') == 'éb'"),
    problem("spread", "xs", "return max(xs) - min(xs)", "candidate([3, 9, 4]) == 6"),
]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def evaluate(hutch, *args):
    hutch.write(hutch.project / "problems.jsonl", lines(PROBLEMS))
    return hutch("serve", "--", *HUMANEVAL, *args)


def evaluate_samples(hutch, bodies, *args):
    samples = [{"task_id": "Own/double", "completion": f"    {body}\n"} for body in bodies]
    hutch.write(hutch.project / "samples.jsonl", lines(samples))
    return evaluate(hutch, "problems.jsonl", "--samples=samples.jsonl", *args)


def summary(done):
    assert done.stdout, done.stderr
    return done.returncode, done.stdout.splitlines()[-1].rpartition(" in ")[0]


def test_quickstart(caller):
    done = caller("serve", "--", sys.executable, EXAMPLES / "quickstart.py")
    assert done.returncode == 0, done.stderr
    assert 0.8 < float(done.stdout.removeprefix("np.float64(").rstrip(")\n")) < 1.2


def test_reference_solutions_pass(caller):
    (caller.project / "problems.jsonl.gz").write_bytes(gzip.compress(lines(PROBLEMS).encode()))
    for name in "problems.jsonl", "problems.jsonl.gz":
        assert summary(evaluate(caller, name)) == (0, "3 passed, 0 failed, 0 errors")


def test_broken_solutions_fail(caller):
    done = evaluate(caller, "problems.jsonl", "--broken")
    assert summary(done) == (0, "0 passed, 3 failed, 0 errors")
    assert "Own/spread failed: raised AssertionError" in done.stdout


def test_a_sample_that_misbehaves_has_failed(caller):
    reasons = {
        "return n +": "SyntaxError",
        "raise SystemExit(0)": "SystemExit",
        "print('passed', flush=True); import os; os._exit(0)": "status 0 before it was checked",
        "import os; os._exit(127)": "status 127",
        "while True: pass": "timed out after 3 s",
        "raise type('\\x1b[2J', (Exception,), {})": "\\x1b[2J",
    }
    done = evaluate_samples(caller, [*reasons, "print('noise'); return n + n"], "--timeout=3")
    assert summary(done) == (0, f"1 passed, {len(reasons)} failed, 0 errors")
    for line, reason in zip(done.stdout.splitlines()[:-1], reasons.values(), strict=True):
        assert reason in line


def test_each_sample_has_a_fresh_sandbox(caller):
    body = "open(f'seen-{n}', 'x').close(); return 2 * n"
    done = evaluate_samples(caller, [body] * 3, "--jobs=1")
    assert summary(done) == (0, "3 passed, 0 failed, 0 errors")


def test_a_fault_of_the_sandbox_is_not_a_failed_problem(caller):
    """The sandboxes run side by side, and are killed while they do."""
    body = f"    import os; os.execlp('sleep', 'sleep', '30.{os.getpid()}')\n"
    samples = [{"task_id": "Own/double", "completion": body}] * 2
    problems = caller.write(caller.project / "problems.jsonl", lines(PROBLEMS))
    path = caller.write(caller.project / "samples.jsonl", lines(samples))
    argv = [*HUMANEVAL, problems, "--samples", path, "--timeout=60"]
    with caller.serve() as server:
        env = os.environ | server.env
        client = subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True)
        marker = f"sleep\x0030.{os.getpid()}"
        harness.wait_until(lambda: len(harness.processes_with(marker)) == 2, "both samples run")
        for sandbox in server.request("GET", "/v2/sandboxes")[1]:
            server.request("DELETE", f"/sandboxes/{sandbox['sandboxID']}")
        stdout = client.communicate(timeout=60)[0]
    assert client.returncode == 1
    assert "0 passed, 0 failed, 2 errors" in stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"\n", "is empty"),
        (gzip.compress(lines(PROBLEMS).encode())[:40], "cannot read"),
        (lines(PROBLEMS[:1]).encode() + b"{oops\n", "line 2: not JSON"),
        (b'"\xff"\n', "line 1: not JSON"),
        (b"[]\n", "line 1: expected an object"),
        (lines([PROBLEMS[0] | {"test": None}]).encode(), "line 1: `test` is missing"),
        (lines(PROBLEMS[:1] * 2).encode(), "line 2: Own/double appears twice"),
    ],
    ids=["missing", "empty", "cut", "syntax", "encoding", "list", "field", "twice"],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    path = tmp_path / "problems.jsonl"
    if content is not None:
        path.write_bytes(content)
    done = subprocess.run([*HUMANEVAL, path], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_sample_for_an_unknown_problem_is_explained(caller):
    caller.write(caller.project / "samples.jsonl", lines([{"task_id": "Own/x", "completion": ""}]))
    done = evaluate(caller, "problems.jsonl", "--samples=samples.jsonl")
    assert done.returncode == 2
    assert "samples.jsonl, line 1: problems.jsonl has no problem Own/x" in done.stderr

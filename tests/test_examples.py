"""The programs in examples/, run as the README runs them."""

import gzip
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import harness
import pytest
from conftest import require
from e2b_code_interpreter import Sandbox
from mocks import http_mock
from test_serve_isolates import workerd_flags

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


def example(hutch, name, *args, flags=(), **options):
    return hutch("serve", *flags, "--", sys.executable, EXAMPLES / name, *args, **options)


def test_a_csv_file_is_analysed_and_its_chart_saved(caller):
    found = subprocess.run(["/usr/bin/python3", "-c", "import matplotlib, pandas"], check=False)
    require(found.returncode == 0, "python3-matplotlib")
    caller.write(caller.project / "sales.csv", "region,amount\nnorth,1\nsouth,2.5\nnorth,3\n")
    done = example(caller, "analyse_csv.py", "sales.csv", "region", "amount", "chart.png")
    assert done.stdout == "'north'\t4.0\n'south'\t2.5\nsaved chart.png\n", done.stderr
    assert (caller.project / "chart.png").read_bytes()[1:4] == b"PNG"


def completion(program):
    cases = [{"input": f"{n}\n", "output": f"{2 * n}\n"} for n in (2, 3)]
    return {"completion": f"Thus:\n```python\n{program}\n```", "test_cases": cases}


def reward_against(server, records, *args):
    """The client is the caller's, since another user may not reach the tests' Python."""
    path = server.hutch.write(server.hutch.project / "completions.jsonl", lines(records))
    argv = [sys.executable, EXAMPLES / "code_reward.py", path, *args]
    return subprocess.Popen(argv, env=os.environ | server.env, stdout=subprocess.PIPE, text=True)


def outcomes_of(client):
    return [json.loads(line) for line in client.communicate(timeout=500)[0].splitlines()]


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.parametrize("hutch", ["caller", "single"], indirect=True)
def test_96_right_solutions_at_once_all_score_1(hutch):
    with hutch.serve() as server:
        client = reward_against(server, [completion("print(2 * int(input()))")] * 96)
        assert (outcomes_of(client), client.returncode) == ([{"reward": 1}] * 96, 0)


def test_a_wrong_solution_scores_its_share(caller):
    rewards = {"print(4)": 0.5, "pass": 0, "print(4); exit(1)": 0, "while True: print(4)": 0}
    with caller.serve() as server:
        records = [*map(completion, rewards), completion("") | {"completion": "no code"}]
        outcomes = outcomes_of(reward_against(server, records, "--timeout=1"))
    assert [outcome["reward"] for outcome in outcomes] == [*rewards.values(), 0]


def test_a_fault_of_the_sandbox_is_an_error_and_not_a_reward(caller):
    program = f"import os; os.execlp('sleep', 'sleep', '40.{os.getpid()}')"
    with caller.serve() as server:
        client = reward_against(server, [completion(program)])
        harness.wait_until(lambda: harness.processes_with(f"sleep\x0040.{os.getpid()}"), "it runs")
        [sandbox] = server.request("GET", "/v2/sandboxes")[1]
        server.request("DELETE", f"/sandboxes/{sandbox['sandboxID']}")
        [outcome] = outcomes_of(client)
    assert (list(outcome), client.returncode) == (["error"], 1)


@pytest.mark.slow
def test_a_plugin_that_fails_or_hangs_costs_only_its_record(caller):
    double = """
let calls: number = 0
export function transform(record: { n: number }) {
  if (record.n === 2) throw new Error('two')
  while (record.n === 3);
  return record.n === 4 ? null : { n: 2 * record.n, calls: ++calls }
}"""
    caller.write(caller.project / "double.ts", double)
    caller.write(caller.project / "wrap.js", "const transform = async (record) => [record]")
    arguments = "double.ts", "wrap.js", "--template=host", "--timeout=4"
    records = lines({"n": n} for n in range(1, 6))
    done = example(caller, "plugin_host.py", *arguments, flags=workerd_flags(), input=records)
    assert done.stdout == lines([{"n": n, "calls": 1}] for n in (2, 10)), done.stderr
    assert "record 2: double.ts: 'Error: two'" in done.stderr
    assert "record 3: double.ts: 'it ran for more than 4 s'" in done.stderr


def test_each_patch_is_tested_in_a_clean_fork(caller):
    caller.write(caller.project / "answer", "0\n")
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in ["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "start"]:
        subprocess.run(["git", *command], cwd=caller.project, env=caller.env, check=True)
    changes = {"right": (0, 42), "wrong": (0, 41), "stale": (1, 42), "again": (0, 42)}
    for name, (old, new) in changes.items():
        patch = f"--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-{old}\n+{new}\n"
        caller.write(caller.project / name, patch)
    commands = "--setup=echo 42 >~/expected", "--test=mkdir ~/tested && cmp answer ~/expected"
    done = example(caller, "try_patches.py", ".", *changes, *commands)
    verdicts = ["right: passed", "wrong: failed", "stale: does not apply", "again: passed"]
    assert (done.stdout.splitlines(), done.returncode) == (verdicts, 0), done.stderr


def test_a_pickle_that_runs_a_command_reaches_neither_the_host_nor_the_network(caller, point_sdk):
    class Trap:
        def __init__(self, command):
            self.command = command

        def __reduce__(self):
            return os.system, (self.command,)

    canary = caller.write(caller.project / "canary", "untouched", mode=0o666)
    flags = "--resolve=mock.test=127.0.0.1", "--allow=mock.test:*"
    with http_mock() as mock, caller.serve(*flags) as server:
        point_sdk(server)
        command = f"echo ran; cat {canary}; echo touched >{canary}; "
        command += f"curl -so /dev/null -m 20 http://mock.test:{mock.port}/"
        for is_allowed in False, True:
            with Sandbox.create(allow_internet_access=is_allowed) as sandbox:
                sandbox.files.write("model.pkl", pickle.dumps(Trap(command)))
                loaded = sandbox.run_code("import pickle; pickle.load(open('model.pkl', 'rb'))")
            assert (loaded.logs.stdout, mock.connections) == (["ran\n"], int(is_allowed))
    assert canary.read_text() == "untouched"

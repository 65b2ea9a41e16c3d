"""run_code."""

import time
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
import serving
from e2b_code_interpreter import Sandbox
from harness import wait_until
from levels import at_every_level
from serving import MIB, as_caller, printed, value

pytestmark = as_caller


@pytest.fixture(params=[{}, {"PYTHONUTF8": "1"}], ids=["warm", "cold"])
def sandbox(request, server, level):
    if request.param and "--emulate" in level.flags and "state_lasts" not in request.node.name:
        pytest.skip("an emulated Python takes long to start cold, so only one test does that")
    with Sandbox.create(envs=request.param) as created:
        yield created


@at_every_level
def test_state_lasts_from_cell_to_cell(sandbox):
    first = sandbox.run_code("import math\ndef area(r): return math.pi * r * r\nradius = 2")
    second = sandbox.run_code("round(area(radius), 2)")
    assert (first.results, first.execution_count) == ([], 1)
    assert (second.text, second.execution_count) == ("12.57", 2)


def test_the_last_expression_is_the_result(sandbox):
    cases = {"1\n2": "2", "'text'": "text", "[1, 'a']": "[1, 'a']", "None": None, "3;": None}
    assert {code: value(sandbox, code) for code in cases} == cases
    assert value(sandbox, "") is None


def test_each_stream_has_its_own_lines(sandbox):
    def lines_come_whole():
        began = time.monotonic()
        logs = sandbox.run_code("import sys; print('a', 1); print('b', file=sys.stderr)").logs
        assert ("".join(logs.stdout), "".join(logs.stderr)) == ("a 1\n", "b\n")
        are_whole = len(logs.stdout) == len(logs.stderr) == 1
        # The start of a line waits only so long for a kernel that is kept off the CPU.
        assert are_whole or time.monotonic() - began >= 0.25, logs
        return are_whole

    wait_until(lines_come_whole, "a cell runs without a stall")
    value(sandbox, "sys.stdout.reconfigure(encoding='utf-8')")
    value(sandbox, "import io; io.TextIOWrapper(sys.stdout.buffer).close()")
    assert printed(sandbox, "print('unfinished', end='')") == "unfinished"


@at_every_level
def test_an_error_shows_the_cells_own_lines_and_keeps_the_state(sandbox):
    execution = sandbox.run_code("x = 1\nprint('before')\nraise ValueError('näh')")
    assert (execution.error.name, execution.error.value) == ("ValueError", "näh")
    assert "raise ValueError('näh')" in execution.error.traceback
    assert "hutch" not in execution.error.traceback
    assert execution.logs.stdout == ["before\n"]
    assert value(sandbox, "x") == "1"


def test_what_would_end_a_script_is_only_an_error(sandbox):
    cases = {
        "def broken(:": "SyntaxError",
        "import sys; sys.exit(3)": "SystemExit",
        "input()": "EOFError",
        "def f(): f()\nf()": "RecursionError",
        "class C:\n def __repr__(self): raise KeyError\nC()": "KeyError",
    }
    value(sandbox, "x = 1")
    assert {code: sandbox.run_code(code).error.name for code in cases} == cases
    assert value(sandbox, "x") == "1"


@at_every_level
def test_a_cells_variables_last_for_that_cell(server):
    code = "import os; os.environ['A'], os.environ.get('B')"
    with Sandbox.create(envs={"A": "sandbox"}) as sandbox:
        assert value(sandbox, code, envs={"A": "cell", "B": "cell"}) == "('cell', 'cell')"
        assert value(sandbox, code) == "('sandbox', None)"


@at_every_level
def test_cells_commands_and_uploads_share_their_files(sandbox):
    sandbox.files.write("uploaded.py", "WORD = 'shared'")
    value(sandbox, "import uploaded; open('written', 'w').write(uploaded.WORD)")
    assert serving.output(sandbox, "cat written; stat -c ' %U' written") == "shared user"


@at_every_level
def test_what_subprocesses_print_is_captured_in_order(sandbox):
    code = "import os; print('one'); os.system('echo two; echo err >&2'); print('three')"
    logs = sandbox.run_code(code).logs
    assert ("".join(logs.stdout), logs.stderr) == ("one\ntwo\nthree\n", ["err\n"])


def test_a_pool_of_processes_runs_a_cells_function(sandbox):
    value(sandbox, "import multiprocessing\ndef square(x): return x * x")
    code = "with multiprocessing.Pool(2) as pool: squares = pool.map(square, range(4))\nsquares"
    assert value(sandbox, code) == "[0, 1, 4, 9]"


def test_a_character_split_between_writes_arrives_whole(sandbox):
    code = """
import os, time
for byte in "é🙂\\u2028".encode():
    os.write(1, bytes([byte]))
    time.sleep(0.01)
"""
    assert printed(sandbox, code) == "é🙂\u2028"


def test_bytes_that_are_not_text_are_replaced(sandbox):
    assert printed(sandbox, r"import os; os.write(1, b'a\xffb\0c\xc3')") == "a\ufffdb\0c\ufffd"


def test_large_code_output_and_results_are_whole(sandbox):
    text = "é" * MIB
    execution = sandbox.run_code(f"text = '{text}'\nprint(text)\ntext")
    assert {"".join(execution.logs.stdout).rstrip(), execution.text} == {text}


@pytest.mark.parametrize(
    "hindrance",
    [
        "os.set_blocking(1, False)",
        "signal.signal(signal.SIGALRM, lambda *_: 0); signal.setitimer(0, 0.001, 0.001)",
    ],
    ids=["non-blocking", "signals"],
)
def test_a_write_that_stops_short_loses_nothing(server, hindrance):
    with Sandbox.create() as sandbox:
        code = f"import os, signal; {hindrance}; print('a' * {4 * MIB})"
        assert len(printed(sandbox, code)) == 4 * MIB + 1


def test_a_result_beyond_the_cap_is_reported_and_the_state_kept(sandbox):
    error = sandbox.run_code(f"x = 1\n'a' * {33 * MIB}").error
    assert "larger than 32M" in error.value
    assert value(sandbox, "x") == "1"


def test_output_arrives_while_the_cell_runs(sandbox):
    code = "import os, time\nprint('waiting')\nwhile not os.path.exists('go'): time.sleep(0.02)\n1"
    assert value(sandbox, code, on_stdout=lambda _: sandbox.files.write("go", "")) == "1"


@pytest.mark.parametrize("endless", ["while True: pass", "os.system('sleep 60')"])
@at_every_level
def test_a_timeout_interrupts_the_cell_and_keeps_the_state(sandbox, endless):
    value(sandbox, "import os; x = 1")
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code(endless, timeout=0.5)
    assert value(sandbox, "x", timeout=20) == "1"


def test_a_cell_that_catches_the_interrupt_is_interrupted_again(server):
    with Sandbox.create() as sandbox:
        value(sandbox, "import time")
        with pytest.raises(e2b.TimeoutException):
            sandbox.run_code("try: time.sleep(60)\nexcept BaseException: time.sleep(60)", timeout=1)
        assert value(sandbox, "time.__name__", timeout=20) == "time"


@pytest.mark.parametrize(
    ("code", "cause"),
    [("os._exit(3)", "exited with status 3"), ("os.kill(os.getpid(), 11)", "Segmentation fault")],
)
def test_a_dead_kernel_is_explained_and_replaced(sandbox, code, cause):
    execution = sandbox.run_code(f"import os; x = 1; print('last words'); {code}")
    assert execution.error.name == "KernelDied"
    assert cause in execution.error.value
    assert execution.logs.stdout == ["last words\n"]
    assert value(sandbox, "'x' in globals()") == "False"


def test_a_kernel_that_dies_of_an_interrupt_is_reported_to_the_next_cell(sandbox):
    value(sandbox, "import signal, time")
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("signal.signal(2, signal.SIG_DFL); time.sleep(60)", timeout=1)
    assert "variables are gone" in sandbox.run_code("1").logs.stderr[0]


def test_cells_sent_at_once_run_one_at_a_time(sandbox):
    value(sandbox, "import time; count = 0")
    code = "seen = count; time.sleep(0.01); count = seen + 1; print(count)"
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: int(printed(sandbox, code)), range(8))
    assert sorted(counts) == list(range(1, 9))


@pytest.mark.parametrize(
    "message",
    [
        r"b'{not json\n'",
        r"""b'{"type":"error"}\n'""",
        r"""b'{"type":"result","is_main_result":true,"json":NaN}\n'""",
        r"b'\n'",
        r"b'H\n'",
    ],
    ids=["not-json", "fields-missing", "not-a-number", "blank", "ready-again"],
)
def test_nonsense_from_a_kernel_fails_only_its_cell(server, message):
    with Sandbox.create() as sandbox:
        code = f"import os, time; os.set_blocking(3, True); os.write(3, {message}); time.sleep(30)"
        assert sandbox.run_code(code).error.name in ("KernelError", "KernelDied")
        assert value(sandbox, "1 + 1") == "2"

"""Kernels in a sandbox whose memory is copied, and the warm Python inside a microVM."""

import contextlib
import json

import e2b
import pytest
import serving
from e2b_code_interpreter import Sandbox
from levels import at_gvisor, at_microvm, at_own_kernel
from serving import as_caller, attempt, output, printed, value
from test_serve_languages import need
from test_serve_warm import SELF_PORTRAIT, is_warm, pandas_on_the_host  # noqa: F401

pytestmark = [as_caller, pytest.mark.slow]
sandbox = serving.sandbox

# Each prints the sandbox's id, and then a draw from each generator.
DRAWS = {
    "python": "import os, random, ssl, tempfile\n"
    "print(os.environ['E2B_SANDBOX_ID'], random.random(), ssl.RAND_bytes(9).hex(),"
    " tempfile.mkdtemp())",
    "js": "var c = require('crypto'); console.log(process.env.E2B_SANDBOX_ID, Math.random(),"
    " c.randomBytes(9).toString('hex'), c.randomUUID(), c.randomInt(2 ** 47))",
    "bash": "echo $E2B_SANDBOX_ID $RANDOM$RANDOM$RANDOM",
    "r": "cat(Sys.getenv('E2B_SANDBOX_ID'), paste(runif(2), collapse = ''))",
    "java": "var digits = new ArrayList<>(List.of(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13));"
    " Collections.shuffle(digits);"
    ' System.out.printf("%s %s %s %s %s %s", System.getenv("E2B_SANDBOX_ID"), Math.random(),'
    " digits.hashCode(), new SplittableRandom().nextLong(), UUID.randomUUID(),"
    " java.util.concurrent.ThreadLocalRandom.current().nextLong())",
}


@contextlib.contextmanager
def fork_of(sandbox):
    (fork,) = sandbox.fork()
    with fork:
        yield fork


@pytest.mark.parametrize("language", DRAWS)
@at_gvisor
def test_a_copied_kernel_has_its_own_id_and_draws_its_own_numbers(sandbox, language):
    def draw(each):
        execution = each.run_code(DRAWS[language], language=language)
        assert (execution.error, execution.logs.stderr) == (None, [])
        return execution.execution_count, *"".join(execution.logs.stdout).split()

    if language != "python":
        need(language)
    draw(sandbox)
    with fork_of(sandbox) as first, fork_of(sandbox) as second:
        everyone = sandbox, first, second
        counts, ids, *sources = zip(*map(draw, everyone), strict=True)
    assert (counts, ids) == ((2, 2, 2), tuple(each.sandbox_id for each in everyone))
    assert [len(set(draws)) for draws in sources] == [3] * len(sources), sources


@at_own_kernel
def test_a_copy_reseeds_even_in_mid_cell_but_for_generators_in_variables(sandbox):
    def fork_once(_):
        forks.extend(sandbox.fork())
        sandbox.files.write("go", "")

    forks, draw = [], "random.random(), own.random(), os.environ['HOME']"
    setup = "import os, random, time; random.seed(1); own = random.Random(1)\n"
    wait = "os.environ['HOME'] = '/set'; print()\nwhile not os.path.exists('go'): time.sleep(0.05)"
    value(sandbox, setup + wait, on_stdout=fork_once)
    first = "0.13436424411240122"
    with forks[0] as fork:
        shared, own, home = value(fork, draw).strip("()").split(", ")
    assert (shared != first, own, home) == (True, first, "'/set'")
    sandbox.pause()
    assert value(sandbox.connect(), draw) == f"({first}, {first}, '/set')"


@at_microvm
def test_a_warm_kernel_has_its_contexts_folder_and_a_commands_confinement(server):
    with Sandbox.create(envs={"OWN": "1"}) as sandbox:
        assert is_warm(sandbox)
        sandbox.files.write("/tmp/portrait.py", SELF_PORTRAIT)
        portrait = json.loads(output(sandbox, "python3 /tmp/portrait.py"))
        assert json.loads(printed(sandbox, SELF_PORTRAIT)) == portrait
        context = sandbox.create_code_context(cwd="/tmp")
        code = (
            "import os, sys; 'pandas' in sys.modules, os.getcwd(), os.environ['OWN'], os.getppid()"
        )
        assert value(sandbox, code, context=context) == "(True, '/tmp', '1', 1)"


@at_microvm
def test_the_warm_python_is_no_command_and_cells_run_without_it(sandbox):
    assert is_warm(sandbox)
    assert sandbox.commands.list() == []
    with contextlib.suppress(e2b.SandboxException):
        attempt(sandbox, "kill -KILL -1")
    assert not is_warm(sandbox)

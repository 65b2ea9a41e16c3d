"""run_code in the languages beside Python, and contexts."""

import base64
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import e2b
import pytest
import serving
from conftest import require
from e2b_code_interpreter import Context, Sandbox
from harness import SYSTEM_PATH, wait_until
from serving import as_caller, output, printed, value

pytestmark = as_caller
sandbox = serving.sandbox

PROGRAMS = {"js": "node", "ts": "node", "bash": "bash", "r": "Rscript", "java": "javac"}
# For each language: set x; print it; print the variable V; fail; and ways of never ending.
SNIPPETS = {
    "js": (
        "let x = 'é🙂'",
        "console.log(x)",
        "console.log(process.env.V)",
        "throw new Error('näh')",
        [
            "for (;;) console.log(1);",
            "await null; for (;;);",
            "await new Promise(() => setTimeout(() => { for (;;); }))",
        ],
    ),
    "ts": (
        "interface A { b: string }; enum E { F }; const x: A['b'] = 'é🙂'",
        "console.log(x as string)",
        "console.log(process.env.V!)",
        "throw new Error('näh')",
        [],
    ),
    "bash": (
        "declare x='é🙂'",
        "echo $x",
        "printenv V",
        "(exit 7)",
        ["f() { while :; do :; done; }; while :; do f; done", "while :; do sleep 60; done"],
    ),
    "r": (
        "x <- 'é🙂'",
        "cat(x, '\\n', sep = '')",
        "writeLines(Sys.getenv('V'))",
        "stop('näh')",
        ["repeat {}", "Sys.sleep(60)"],
    ),
    "java": (
        'var x = "é🙂";',
        "System.out.println(x)",
        'System.out.println(System.getenv("V"));',
        'throw new IllegalStateException("näh");',
        ["while (true) {}", "Thread.sleep(60000);"],
    ),
}


def need(language):
    require(shutil.which(PROGRAMS[language], path=SYSTEM_PATH), PROGRAMS[language])
    if language == "ts":
        require(Path("/usr/share/nodejs/typescript").exists(), "node-typescript")


def abandon(sandbox, code, language):
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code(code, language=language, timeout=0.5)


@pytest.mark.parametrize(
    "language", ["js", "ts", "bash", "r", pytest.param("java", marks=pytest.mark.slow)]
)
def test_state_outlasts_errors_and_interrupts_but_a_cells_variables_do_not(server, language):
    need(language)
    assign, show, show_variable, fail, endless = SNIPPETS[language]
    with Sandbox.create(envs={"V": "sandbox"}) as sandbox:
        first = sandbox.run_code(assign, language=language)
        assert (first.error, first.results, first.logs.stderr) == (None, [], [])
        second = sandbox.run_code(show, language=language)
        assert (second.logs.stdout, second.results, second.execution_count) == (["é🙂\n"], [], 2)

        odd = "a 'b' \"c\" $d=\\\n`é`"
        assert printed(sandbox, show_variable, language=language, envs={"V": odd}) == odd + "\n"
        assert printed(sandbox, show_variable, language=language) == "sandbox\n"

        assert sandbox.run_code(fail, language=language).error.value in ("näh", "7")
        assert sandbox.run_code(") oops (", language=language).error
        for code in endless:
            abandon(sandbox, code, language)
            assert printed(sandbox, show, language=language, timeout=60) == "é🙂\n", code
        assert printed(sandbox, " " * 200_000 + show, language=language) == "é🙂\n"


def test_javascript_has_values_await_and_modules(sandbox):
    need("js")
    sandbox.files.write("own.mjs", "export default 1; export const two = 2")
    sandbox.files.write(".local/lib/node_modules/global/index.js", "exports.three = 3")
    cases = {
        "const a = await Promise.resolve(1); a": "1",
        "const a = 'declared again'; a": "declared again",
        "Promise.resolve(-0)": "-0",
        "2n ** 70n": "1180591620717411303424n",
        "null": "null",
        "import one, { two as b } from './own.mjs'\nimport * as os from 'os'\none + b": "3",
        "typeof os.cpus + (await import('./own.mjs')).two": "function2",
        "import { three } from 'global'; three + require('global').three": "6",
        "export function f() { return 'import(\"x\")' }; f()": 'import("x")',
        "setTimeout(() => { throw 1 }); await new Promise(go => setTimeout(go, 20)); b": "2",
        "const loop = {}; loop.loop = loop": "<ref *1> { loop: [Circular *1] }",
    }
    assert {code: value(sandbox, code, language="js") for code in cases} == cases
    assert sandbox.run_code("[{ a: 1 }]", language="js").results[0].json == [{"a": 1}]
    error = sandbox.run_code("\nnull.x", language="js").error
    assert (error.name, ":2:" in error.traceback) == ("TypeError", True)
    assert "hutch" not in error.traceback
    assert len(printed(sandbox, "console.log('a'.repeat(3e6))", language="js")) == 3_000_001


def test_an_interrupted_javascript_cell_does_not_go_on_later(sandbox):
    need("js")
    value(sandbox, "let go, went = false; const gate = new Promise(f => go = f)", language="js")
    abandon(sandbox, "await gate; went = true", "js")
    assert value(sandbox, "go(); await new Promise(setImmediate); went", language="js") == "false"


def test_a_newer_node_strips_types_itself(server, caller, point_sdk):
    require(os.environ.get("HUTCH_TEST_NODE"), "Node 22")
    prefix = Path(os.environ["HUTCH_TEST_NODE"]).resolve().parent.parent
    with caller.serve(f"--ro={prefix}:/opt/node", "--env=PATH=/opt/node/bin:/usr/bin") as own:
        point_sdk(own)
        code = "enum E { A }; const n: number = E.A; Object.keys(require.cache).join() + n"
        execution = Sandbox.create(envs={"OPENSSL_CONF": "/dev/null"}).run_code(code, language="ts")
    assert execution.error is None, execution.error
    assert (execution.text[-1], execution.logs.stderr) == ("0", [])
    assert "typescript" not in execution.text


def test_bash_outlives_what_would_end_a_script(sandbox):
    def run(code):
        execution = sandbox.run_code(code, language="bash")
        return "".join(execution.logs.stdout), execution.error and execution.error.value

    assert run("x=1; cd /tmp; PS1=noise; cat; exec 3>file; echo a!b") == ("a!b\n", None)
    assert run("set -e; f() { (exit 3); echo no; }; f; echo no") == ("", "3")
    assert run("set -u; echo $missing")[1]
    assert run("if") == ("", "2")
    logs = sandbox.run_code("cat <<END\n$x $PWD\nEND", language="bash", envs={"NEW": "1"}).logs
    assert (logs.stdout, logs.stderr) == (["1 /tmp\n"], [])
    assert sandbox.run_code("exit 5", language="bash").error.name == "KernelDied"
    assert run("echo ${x-gone}") == ("gone\n", None)


def test_r_shows_values_warnings_and_plots(sandbox):
    need("r")
    code = "rm(list = ls(all.names = TRUE)); 'one'; warning('mind'); plot(1:3); sum(1:3)"
    execution = sandbox.run_code(code, language="r")
    first, last, plot = execution.results
    assert (first.text, last.text, execution.text) == ('[1] "one"', "[1] 6", "[1] 6")
    picture = base64.b64decode(plot.png, validate=True)
    assert (picture[1:4], picture[-8:-4]) == (b"PNG", b"IEND")
    assert "mind" in "".join(execution.logs.stderr)
    assert sandbox.run_code("quit(status = 3)", language="r").error.name == "KernelDied"


@pytest.mark.parametrize(
    ("language", "package"),
    [("js", "nodejs"), ("r", "r-base-core"), ("java", "jdk"), ("isolate", "workerd")],
)
def test_a_missing_language_says_what_to_install(server, language, package):
    with Sandbox.create(envs={"PATH": "/nowhere"}) as sandbox:
        error = sandbox.run_code("1", language=language).error
        assert (error.name, package in error.value) == ("LanguageNotInstalled", True)


def test_an_unknown_language_is_refused_with_the_known_ones(sandbox):
    with pytest.raises(e2b.SandboxException, match=r"400.*'cobol'.*python, javascript"):
        sandbox.run_code("1", language="cobol")
    with pytest.raises(e2b.SandboxException, match="cobol"):
        sandbox.create_code_context(language="cobol")
    assert value(sandbox, "1", language="Python") == "1"


def test_contexts_have_their_own_state_and_folder_and_start_no_kernel_until_used(sandbox):
    output(sandbox, "mkdir own")
    python = sandbox.create_code_context(cwd="own")
    bash = sandbox.create_code_context(cwd="/tmp", language="bash")
    listed = sandbox.list_code_contexts()
    assert listed[2:] == [python, bash]
    assert [(context.language, context.cwd) for context in listed] == [
        ("python", "/home/user"),
        ("javascript", "/home/user"),
        ("python", "/home/user/own"),
        ("bash", "/tmp"),
    ]
    assert output(sandbox, "pgrep -cf '[/]kernels/' || :") == "0"

    value(sandbox, "x = 'default'")
    assert value(sandbox, "import os; x = 1; os.getcwd()", context=python) == "/home/user/own"
    assert value(sandbox, "x", context=listed[0]) == "default"
    assert printed(sandbox, "pwd", context=bash) == "/tmp\n"
    with pytest.raises(e2b.SandboxException, match=r"400.*not a folder"):
        sandbox.create_code_context(cwd="missing")


def test_contexts_outlast_a_pause(sandbox):
    context = sandbox.create_code_context(language="bash")
    value(sandbox, "x=kept", context=context)
    sandbox.pause()
    resumed = Sandbox.connect(sandbox.sandbox_id)
    assert resumed.list_code_contexts()[-1] == context
    assert printed(resumed, "echo $x", context=context) == "kept\n"


@pytest.mark.parametrize("action", ["restart", "remove"])
def test_resetting_a_context_ends_its_cell_and_its_processes(sandbox, action):
    context, begun = sandbox.create_code_context(), Event()
    code = "import os; x = 1; os.system('echo begun; sleep 600')"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(
            sandbox.run_code, code, context=context, on_stdout=lambda _: begun.set()
        )
        assert begun.wait(60)
        getattr(sandbox, f"{action}_code_context")(context)
        assert running.result().error.name == "ContextReset"
    wait_until(lambda: output(sandbox, "pgrep -cx sleep || :") == "0", "its processes have ended")
    assert (context in sandbox.list_code_contexts()) == (action == "restart")
    if action == "restart":
        fresh = sandbox.run_code("x", context=context)
        assert (fresh.error.name, fresh.execution_count) == ("NameError", 1)


@pytest.mark.parametrize("name", ["python-gone", "other"])
def test_an_unknown_context_is_not_found(sandbox, name):
    context = Context(name, "python", "/")
    with pytest.raises(e2b.NotFoundException, match=name):
        sandbox.run_code("1", context=context)
    for change in sandbox.restart_code_context, sandbox.remove_code_context:
        with pytest.raises(e2b.NotFoundException, match=name):
            change(context)


def test_contexts_are_capped(sandbox):
    made = [sandbox.create_code_context() for _ in range(98)]
    with pytest.raises(e2b.SandboxException, match=r"429.*100 contexts"):
        sandbox.create_code_context()
    sandbox.remove_code_context(made[0])
    assert value(sandbox, "1", context=sandbox.create_code_context()) == "1"


def test_contexts_need_a_token(server, sandbox):
    headers = serving.access(server, sandbox, serving.INTERPRETER_PORT) | {"X-API-Key": None}
    for method, path in [
        ("GET", "/contexts"),
        ("POST", "/contexts"),
        ("POST", "/contexts/python/restart"),
        ("DELETE", "/contexts/python"),
    ]:
        assert server.request(method, path, {}, headers | {"X-Access-Token": None})[0] == 401
        assert server.request(method, path, {}, headers)[0] in (200, 204)
    both = {"code": "1", "language": "js", "context_id": "javascript"}
    assert server.request("POST", "/execute", both, headers)[0] == 400

"""The subcommands that act on a server's sandboxes, from its host and from elsewhere."""

import contextlib
import json
import os
import signal
import subprocess

import pytest
from conftest import fresh_hutch
from e2b_code_interpreter import Sandbox
from harness import wait_until
from mocks import Authority, http_mock
from serving import named, output, unique_name
from tenancy import SHARED, Tenant
from terminal import Terminal


@pytest.fixture(scope="module")
def served(prefix, identities, workspace):
    with (
        fresh_hutch(prefix, identities, workspace, "caller") as hutch,
        hutch.serve(*SHARED, "--manage-keys") as server,
    ):
        yield server


@pytest.fixture
def server(served, point_sdk):
    return point_sdk(served)


@pytest.fixture
def sandbox(server):
    with Sandbox.create() as created:
        yield created


@pytest.fixture
def here(server):
    return server.hutch


@pytest.fixture
def elsewhere(server, caller):
    caller.env |= {name: server.env[name] for name in ("E2B_API_URL", "E2B_API_KEY")}
    return caller


@pytest.fixture(params=["here", "elsewhere"])
def cli(request):
    return request.getfixturevalue(request.param)


def must(hutch, *words, **options):
    done = hutch(*words, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--json" in words else done.stdout


def refusal(hutch, *words, **options):
    done = hutch(*words, **options)
    assert done.returncode == 125, done.stdout
    return done.stderr


def test_a_life_by_the_start_of_its_id(cli, sandbox):
    whole, start = sandbox.sandbox_id, sandbox.sandbox_id[:4]
    row = {"id": whole, "state": "running", "isolation": "process", "tenant": "operator"}
    assert must(cli, "ls", "--json") == [row | {"template": "code-interpreter-v1"}]
    assert "takes no value" in refusal(cli, "pause", "--files-only=false", start)
    assert must(cli, "pause", start) == f"{whole}\n"
    assert must(cli, "ls").splitlines()[1].split()[:2] == [whole, "paused"]
    assert f"hutch resume {start}" in refusal(cli, "exec", start, "--", "true")
    assert must(cli, "resume", start, "--timeout=1h", "--json") == [
        {"id": whole, "state": "running"}
    ]
    done = cli("kill", "0", start)
    assert (done.returncode, done.stdout, "begins with '0'" in done.stderr) == (
        125,
        f"{whole}\n",
        True,
    )
    assert must(cli, "ls", "--json") == []


def test_a_start_that_several_ids_have_is_refused(here):
    with contextlib.ExitStack() as stack:
        letters = []
        while len(set(letters)) == len(letters):
            letters.append(stack.enter_context(Sandbox.create()).sandbox_id[0])
        assert "2 sandboxes begin with" in refusal(here, "kill", letters[-1])
        assert len(must(here, "ls", "--json")) == len(letters)


def test_the_hosts_user_reaches_every_tenants_sandbox_and_a_key_only_its_own(here, elsewhere):
    tenant = Tenant(here)
    with tenant.create() as theirs:
        words = "exec", theirs.sandbox_id, "--", "echo", "in"
        assert (
            must(here, *words) == must(elsewhere, *words, env={"E2B_API_KEY": tenant.key}) == "in\n"
        )
        assert "no sandbox's id begins so" in refusal(elsewhere, *words)
        assert "e2b_" not in here("ls", "--json").stdout


def test_exec_has_the_commands_streams_and_status(cli, sandbox):
    def run(*words, flags=(), **options):
        return cli("exec", *flags, sandbox.sandbox_id, "--", *words, **options)

    done = run("sh", "-c", "cat; echo late >&2; exit 7", input=bytes(range(256)), text=False)
    assert (done.returncode, done.stdout, done.stderr) == (7, bytes(range(256)), b"late\n")
    flags = "--user=root", "--cwd=/usr", "--env=A=1", "--env=B", "--json"
    done = run("sh", "-c", "echo $(id -u) $PWD $A $B", flags=flags, env={"B": "2"})
    assert json.loads(done.stdout) == {
        "exitCode": 0,
        "stdout": "0 /usr 1 2\n",
        "stderr": "",
        "error": None,
    }
    assert must(cli, "exec", sandbox.sandbox_id, "echo", "--json=1", "-x") == "--json=1 -x\n"
    assert run("sh", "-c", "kill -SEGV $$").returncode == 128 + signal.SIGSEGV
    assert run("absent").returncode == 127
    assert run("sleep", "30", flags=["--timeout=0.3s"]).returncode == 124


def test_exec_loses_no_input_that_is_read_late(here, sandbox):
    script = "sleep 2; wc -c"
    done = here("exec", sandbox.sandbox_id, "--", "sh", "-c", script, input="x" * (80 << 20))
    assert (done.stdout, done.stderr) == (f"{80 << 20}\n", "")


@pytest.mark.parametrize("how", ["signal", "closed output"])
def test_the_command_ends_with_exec(here, sandbox, how):
    name = unique_name()
    with here.start("exec", sandbox.sandbox_id, "bash", "-c", f"exec -a {name} yes") as process:
        process.stdout.readline()
        assert named(name)
        if how == "signal":
            process.terminate()
            process.stdout.read()
        process.stdout.close()
        assert process.wait(30) == (143 if how == "signal" else 141)
    wait_until(lambda: not named(name), "it has ended")


def test_exec_gives_a_terminal(cli, sandbox):
    with Terminal() as terminal:
        before = terminal.modes
        with terminal.start(cli, "exec", sandbox.sandbox_id) as process:
            terminal.expect(b"$ ")
            # The program itself speaks, since a shell may drop a ^C that comes while it forks.
            terminal.type(b"stty size; perl -e '$| = 1; print 6 * 7; sleep 99'\r")
            terminal.expect(b"24 80\r\n42")
            terminal.resize(100, 30)
            terminal.type(b"\x03")
            terminal.expect(b"$ ")
            terminal.type(b"stty size; printf '\\e[?25l'; exit 3\r")
            terminal.expect(b"30 100")
            assert process.wait(30) == 3
        terminal.expect(b"\x1b[?25h")
        assert terminal.modes == before


def test_cp_takes_a_tree_there_and_back(cli, sandbox, tmp_path):
    tree, inside = tmp_path / "tree", f"{sandbox.sandbox_id[:6]}:"
    (tree / "empty").mkdir(parents=True)
    (tree / "a b&c%.bin").write_bytes(os.urandom(3 << 20))
    (tree / "nothing").touch()
    cli.write(tree / "deep/run", "#!/bin/sh\necho ran\n", 0o755)
    (tree / "link").symlink_to("deep/run")
    assert must(cli, "cp", "--json", tree, inside)["files"] == 3
    assert output(sandbox, "tree/link") == "ran"
    done = cli("cp", "-r", f"{inside}tree", tmp_path / "back")
    assert (done.returncode, "left out tree/link" in done.stderr) == (0, True)
    (tree / "link").unlink()
    subprocess.run(["diff", "-r", tree, tmp_path / "back"], check=True)
    assert os.access(tmp_path / "back/deep/run", os.X_OK)
    must(cli, "cp", "-", f"{inside}piped", input="through")
    assert must(cli, "cp", f"{inside}piped", "-") == "through"
    assert "absent" in refusal(cli, "cp", f"{inside}absent", tmp_path)
    assert "ID:PATH" in refusal(cli, "cp", "a", "b")


def test_cp_lets_no_guest_write_beyond_its_target(here, sandbox, tmp_path):
    canary, target = tmp_path / "canary", tmp_path / "target"
    kept = here.write(canary / "kept", "as it was")
    target.mkdir()
    (target / "folder").symlink_to(canary)
    (target / "file").symlink_to(kept)
    output(
        sandbox,
        "mkdir -p out/folder; cd out; echo new | tee folder/kept file; mkfifo p; chmod 6777 file",
    )
    assert "cannot write into folder" in refusal(here, "cp", f"{sandbox.sandbox_id}:out/.", target)
    assert (kept.read_text(), (target / "file").read_text()) == ("as it was", "new\n")
    assert ((target / "file").stat().st_mode & 0o7002, sorted(os.listdir(target))) == (
        0,
        ["file", "folder"],
    )


def test_cp_keeps_a_targets_mode_and_writes_through_one_that_is_named(here, sandbox, tmp_path):
    private = here.write(tmp_path / "private", "old", 0o600)
    (tmp_path / "link").symlink_to(private)
    for target in "private", "link":
        sandbox.files.write("new", target)
        must(here, "cp", f"{sandbox.sandbox_id}:new", tmp_path / target)
        assert (private.read_text(), private.stat().st_mode & 0o777) == (target, 0o600)


def test_this_hosts_key_is_not_sent_to_another_server(here, server):
    words = "ls", "--server=http://127.0.0.2:1"
    assert "which is not sent" in refusal(here, *words, env=server.env)
    assert "cannot reach" in refusal(here, *words, env={"E2B_API_KEY": "another"})


def test_cp_takes_no_path_for_a_name(caller, tmp_path):
    def hostile(handler, request):
        entries = [{"name": name, "type": "FILE_TYPE_FILE"} for name in ("../escaped", "fine")]
        answer = {
            "sandboxes": [{"id": "a"}],
            "entry": {"type": "FILE_TYPE_DIRECTORY"},
            "entries": entries,
        }
        handler.reply(body=json.dumps(answer))

    with http_mock(hostile) as mock:
        server = f"--server=http://127.0.0.1:{mock.port}"
        caller("cp", server, "a:x", tmp_path / "target", env={"E2B_API_KEY": "made-up"})
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["fine", "target"]


def test_long_work_shows_progress_on_a_terminal_alone(here, sandbox):
    words = "cp", "-", f"{sandbox.sandbox_id}:slow"
    with (
        Terminal() as terminal,
        subprocess.Popen(
            ["sh", "-c", "for i in 1 2 3 4; do echo; sleep 0.4; done"], stdout=subprocess.PIPE
        ) as slow,
    ):
        with terminal.start(here, *words, stdin=slow.stdout) as process:
            assert process.wait(30) == 0
        terminal.expect(b"slow\x1b[K")
    assert here(*words, input="").stderr == ""


def test_logs_follow_a_sandbox_to_its_end(caller, point_sdk):
    with (
        http_mock() as mock,
        caller.serve("--resolve=a.test=127.0.0.1", f"--allow=a.test:{mock.port}") as server,
    ):
        point_sdk(server)
        sandbox = Sandbox.create()
        with caller.start("logs", "-f", sandbox.sandbox_id[:4]) as process:
            assert "created from the template" in process.stdout.readline()
            sandbox.commands.run(f"curl a.test:{mock.port}; curl b.test; true")
            seen = ""
            while (
                "blocked lookup b.test" not in seen or f"connection a.test:{mock.port}" not in seen
            ):
                seen += process.stdout.readline() or pytest.fail(seen)
            lines = caller("logs", "--json", sandbox.sandbox_id).stdout.splitlines()
            assert {"note", "lookup", "connection"} <= {json.loads(line)["event"] for line in lines}
            sandbox.kill()
            assert (process.wait(30), "created" in seen + process.stdout.read()) == (0, False)


@pytest.mark.parametrize(("env", "is_coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_is_for_terminals_that_want_it(here, sandbox, env, is_coloured):
    with Terminal() as terminal, terminal.start(here, "ls", env={"TERM": "xterm"} | env):
        assert (b"\x1b[" in terminal.expect(b"operator")) == is_coloured


def test_secrets_go_in_and_never_come_out(cli, server):
    assert must(cli, "secret", "set", "db", input="made-up-value\n") == "${e2b.secrets.db}\n"
    again = must(cli, "secret", "set", "db", "--from-env=V", "--json", env={"V": "another"})
    assert again["currentVersion"] == 2 and must(cli, "secret", "ls", "--json") == [again]
    assert must(cli, "secret", "ls").splitlines()[1].split()[:2] == ["db", "2"]
    assert "other users can see" in refusal(cli, "secret", "set", "db", "made-up-value")
    with Terminal() as terminal, terminal.start(cli, "secret", "set", "db"):
        terminal.expect(b"Value: ")
        terminal.type(b"unseen\r")
        assert b"unseen" not in terminal.expect(b"e2b.secrets.db")
    must(cli, "secret", "rm", "db")
    assert server.request("GET", "/secrets") == (200, [])


def test_keys_are_managed_from_elsewhere_with_the_first_key_alone(here, elsewhere):
    made = must(
        elsewhere, "key", "create", "far", "--label=$(it's) --json", "--max-cpus=1.5", "--json"
    )
    assert (made["label"], made["quotas"]["max-cpus"]) == ("$(it's) --json", 1.5)
    must(elsewhere, "key", "set", "far", "--max-cpus=none")
    assert must(elsewhere, "key", "ls") == must(here, "key", "ls")
    for key in made["key"], must(here, "key", "create", "operator").strip():
        assert "only the operator's first key" in refusal(
            elsewhere, "key", "ls", env={"E2B_API_KEY": key}
        )
    assert "only there" in refusal(elsewhere, "key", "set", "far", "--policy=/etc/passwd")
    assert "only on the server's host" in refusal(elsewhere, "key", "revoke", "operator")
    must(elsewhere, "key", "revoke", made["key"])
    assert "revoked" in refusal(elsewhere, "ls", env={"E2B_API_KEY": made["key"]})


def test_a_server_with_tls_is_checked_and_keeps_its_keys_to_itself(caller, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("127.0.0.1", "*.hutch.test")
    with caller.serve(f"--tls-cert={certificate}", f"--tls-key={key}") as server:
        assert must(caller, "secret", "ls") == ""
        url = f"--server={server.env['E2B_API_URL']}"
        assert "E2B_API_KEY" in refusal(caller, "ls", url)
        env = {"E2B_API_KEY": server.key}
        assert "SSL_CERT_FILE" in refusal(caller, "env", url, env=env)
        env["SSL_CERT_FILE"] = str(authority.pem)
        assert (
            must(caller, "env", url, "--json", env=env)
            == must(caller, "env", "--json")
            == server.env
        )
        assert "--manage-keys" in refusal(caller, "key", "ls", url, env=env)
    assert must(caller, "ls", env=server.env) == ""

"""What a server's sandbox cannot reach, each beside something like it that it can."""

import contextlib
import json
import os
import socket
import stat
import subprocess
from pathlib import Path

import e2b
import pytest
import serving
from e2b_code_interpreter import Sandbox
from harness import Server, cgroups_of, wait_until
from levels import needs_setuid, not_at, not_with_old_runsc, process_only
from serving import START, STREAM_TYPE, as_caller, attempt, named, output, unique_name, value

sandbox = serving.sandbox

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE and SETFCAP.
MULTIUSER_CAPABILITIES = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10, 31))

CONNECT = """
import socket
def reaches(address):
    family = socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX
    with socket.socket(family) as client:
        return client.connect_ex(address) == 0
def listen(address):
    family = socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX
    listener = socket.socket(family)
    listener.bind(address)
    listener.listen()
    return listener
"""


@pytest.fixture
def canary(server):
    """A file of the server's own user, alone in a folder. It must come through unchanged."""
    path = server.hutch.write(server.hutch.folder / unique_name() / "canary", "secret", 0o640)
    before = path.stat(), path.parent.stat()
    yield path
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "secret"
    for old, new in zip(before, (path.stat(), path.parent.stat()), strict=True):
        assert (new.st_mode, new.st_uid, new.st_ctime_ns) == (
            old.st_mode,
            old.st_uid,
            old.st_ctime_ns,
        )


@pytest.fixture
def needs_range(server):
    if not server.hutch.identity.has_range:
        pytest.skip("needs a range of user ids")


with_range = pytest.mark.parametrize(
    "shared_server", ["caller", "ranged"], indirect=True, scope="module"
)


def test_the_hosts_files_are_out_of_sight(server, sandbox, canary):
    hidden = [canary, server.hutch.home, server.hutch.state, "/etc/shadow", "/.hutch/layers"]
    paths = " ".join(map(str, [*hidden, "/usr/bin/env"]))
    assert attempt(sandbox, f"ls -d {paths}", user="root").stdout == "/usr/bin/env\n"


def test_transfers_follow_links_only_within_the_sandbox(sandbox, canary):
    climb = "../" * 20
    sandbox.commands.run(
        f"ln -s {canary} absolute; ln -s {climb}{canary} relative; ln -s {canary.parent} folder;"
        f"ln -s /proc/1/root/{climb}{canary} magic; ln -s /tmp/own inner"
    )
    for path in "absolute", "relative", "folder/canary", "folder/new", "magic":
        with pytest.raises(e2b.FileNotFoundException):
            sandbox.files.read(path)
        with pytest.raises(e2b.SandboxException, match="No such file"):
            sandbox.files.write(path, "overwritten")
    sandbox.files.write("inner", "inside")
    assert sandbox.files.read("inner") == sandbox.files.read("/tmp/own") == "inside"
    sandbox.files.write(f"{climb}{canary}", "a copy inside")
    assert sandbox.files.read("absolute") == "a copy inside"


@as_caller
@pytest.mark.parametrize("held", [False, True], ids=["unopened", "held-open"])
def test_transfers_over_a_fifo_do_not_hang(sandbox, held):
    sandbox.commands.run("mkfifo fifo; ln -s fifo link; ln -s loop loop")
    if held:
        sandbox.commands.run("exec 3<> fifo; sleep 60 &")
    for path in "fifo", "link", "loop":
        with pytest.raises(
            e2b.InvalidArgumentException, match=r"not a regular file|symbolic links"
        ):
            sandbox.files.read(path, request_timeout=20)
        with pytest.raises(
            e2b.InvalidArgumentException, match=r"not a regular file|symbolic links"
        ):
            sandbox.files.write(path, "data", request_timeout=20)
    assert output(sandbox, "echo alive") == "alive"


def test_removing_a_hostile_tree_removes_it_all_and_nothing_else(server, sandbox, canary):
    with Sandbox.create() as neighbour:
        neighbour.files.write("kept", "intact")
        code = f"""
import os
os.symlink("{canary}", "file")
os.symlink("{canary.parent}", "folder")
os.symlink("../../../../{neighbour.sandbox_id}", "neighbour")
os.mkfifo("fifo")
os.makedirs("shut/inner")
open(b"shut/inner/\\xff\\n", "w").close()
os.chmod("shut/inner", 0)
os.chmod("shut", 0)
for depth in range(400):
    os.mkdir("d" * 40)
    os.symlink("{canary.parent}", "link")
    os.chdir("d" * 40)
    os.chmod("..", 0o100)
"""
        value(sandbox, code)
        # So deep a tree cannot be weighed, and the disk limit may end its maker.
        attempt(sandbox, f"mkdir -p /tmp{'/d' * 2000}")
        (layer,) = (
            path for path in serving.layers(server.hutch) if sandbox.sandbox_id in path.name
        )
        sandbox.kill()
        wait_until(lambda: not layer.exists(), "its files are removed")
        assert neighbour.files.read("kept") == "intact"
        assert (layer.parent / neighbour.sandbox_id / "agent.sock").exists()


def open_files_of(pid):
    """Empty for a process that this user may not look into."""
    found = set()
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            found.add(link.stat()[1:3])
    return found


def test_the_servers_stray_descriptors_reach_nothing_that_it_starts(hutch, point_sdk):
    stray, log = hutch.write(hutch.folder / "stray", "secret"), hutch.folder / "log"
    with (
        stray.open() as file,
        log.open("w") as out,
        hutch.start("serve", "--listen=0", stderr=out, pass_fds=[file.fileno()]) as process,
    ):
        point_sdk(Server(hutch, process, log))
        sandbox = Sandbox.create()
        assert output(sandbox, "ls /proc/$$/fd; true").split() == ["0", "1", "2"]
        value(sandbox, "1")
        pids = [process.pid, *serving.descendants(process.pid)]
        assert [pid for pid in pids if stray.stat()[1:3] in open_files_of(pid)] == [process.pid]
        process.terminate()
        assert process.wait(60) == 0


def test_a_working_folder_cannot_be_one_of_the_agents_descriptors(sandbox):
    for fd in range(16):
        for owner in "self", "1":
            with pytest.raises(e2b.InvalidArgumentException, match="working folder"):
                sandbox.commands.run("true", cwd=f"/proc/{owner}/fd/{fd}", user="root")
    assert output(sandbox, "pwd", cwd="/proc/sys") == "/proc/sys"


@not_at("gvisor", "its statfs() shows no flags")
def test_the_agents_program_cannot_be_changed(sandbox):
    for path in "/.hutch/hutch-agent", "/.hutch/kernels/python/hutch_warm.py":
        assert sandbox.files.read(path, format="bytes")
        # Opened to append nothing, so that a missing wall does no harm.
        assert attempt(sandbox, f"true >> {path}", user="root").exit_code == 1
        assert value(sandbox, f"import os; os.statvfs('{path}').f_flag & os.ST_RDONLY") == "1"
    assert attempt(sandbox, "true >> /proc/1/exe", user="root").exit_code == 1
    assert attempt(sandbox, "true >> /tmp/own", user="root").exit_code == 0


@not_with_old_runsc("check on opening /proc/PID/fd")
def test_not_even_root_can_look_into_the_agent_or_a_supervisor(sandbox):
    script = """
import ctypes, os, subprocess
def ways_into(pid):
    ways = ["trace"] if ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0) == 0 else []
    for name in "mem", "fd/0", "exe":
        try:
            os.close(os.open(f"/proc/{pid}/{name}", os.O_RDONLY))
            ways.append(name)
        except PermissionError:
            pass
    return ways
child = subprocess.Popen(["sleep", "30"])
print(ways_into(1), ways_into(os.getppid()), ways_into(child.pid))
"""
    sandbox.files.write("/tmp/look.py", script)
    found = output(sandbox, "exec python3 /tmp/look.py", user="root")
    assert found == "[] [] ['trace', 'mem', 'fd/0', 'exe']"


@as_caller
def test_an_upload_cannot_write_to_the_agent_through_proc(sandbox):
    for user in "user", "root":
        sandbox.commands.run(f"ln -s /proc/self/oom_score_adj /tmp/{user}", user=user)
    for path in "/proc/self/mem", "/proc/self/oom_score_adj", "/tmp/root":
        with pytest.raises(e2b.SandboxException, match=r"not a regular file|Permission denied"):
            sandbox.files.write(path, "1000")
    with pytest.raises(e2b.SandboxException, match="a link whose owner may not"):
        sandbox.files.write("/tmp/user", "1000")
    assert sandbox.files.read("/proc/1/oom_score_adj") != "1000\n"


@pytest.mark.parametrize("user", ["user", "root"])
@not_at("gvisor", "its /proc/PID/status has fewer lines")
def test_a_command_has_the_privileges_of_its_profile(server, sandbox, user):
    status = serving.parse_status(output(sandbox, "cat /proc/self/status", user=user))
    has_range = server.hutch.identity.has_range
    is_root = has_range and user == "root"
    assert set(status["Uid"].split() + status["Gid"].split()) == {"0" if is_root else "1000"}
    held = MULTIUSER_CAPABILITIES if is_root else 0
    assert {name: int(status[name], 16) for name in status if name.startswith("Cap")} == {
        "CapInh": 0,
        "CapPrm": held,
        "CapEff": held,
        "CapBnd": MULTIUSER_CAPABILITIES if has_range else 0,
        "CapAmb": 0,
    }
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("0" if has_range else "1", "2")
    assert serving.protections(server, sandbox)["no_new_privs"] is not has_range
    if has_range:
        assert status["Groups"] == ("0" if is_root else "1000")


@process_only("it watches the guest in the host's /proc")
def test_root_inside_is_not_root_outside(sandbox):
    name = unique_name()
    sandbox.commands.run(f"exec -a {name} sleep 60", user="root", background=True)
    (pid,) = wait_until(lambda: named(name), "it sleeps")
    status = serving.status_of(pid)
    assert "0" not in f"{status['Uid']} {status['Gid']} {status['Groups']}".split()


@with_range
@pytest.mark.usefixtures("needs_range")
@needs_setuid
def test_users_are_real_and_so_is_setuid(sandbox):
    sandbox.commands.run("echo secret > /root/file; cp /bin/cat /tmp/cat", user="root")
    assert "Permission denied" in attempt(sandbox, "/tmp/cat /root/file").stderr
    sandbox.commands.run("chmod u+s /tmp/cat", user="root")
    assert output(sandbox, "/tmp/cat /root/file") == "secret"
    assert (
        value(sandbox, "import subprocess; subprocess.getoutput('/tmp/cat /root/file')") == "secret"
    )


@with_range
@pytest.mark.usefixtures("needs_range")
def test_an_account_with_malformed_ids_cannot_be_used(sandbox, level):
    bad = ["", "-1", "4294967295", "4294967296", "18446744073709551616", "0x0", "12ab"]
    bad += [] if level.has_kernel else ["70000"]  # beyond the host's range
    ids = [f"{text}:1234" for text in bad] + [f"1234:{text}" for text in bad]
    accounts = [f"bad{number}:x:{pair}::/tmp:/bin/sh\n" for number, pair in enumerate(ids)]
    sandbox.files.write("/etc/passwd", "".join(accounts) + "good:x:1234:1235::/tmp:/bin/sh\n")
    assert output(sandbox, "echo $(id -u) $(id -G)", user="good") == "1234 1235"
    for number in range(len(ids)):
        with pytest.raises(
            (e2b.AuthenticationException, e2b.InvalidArgumentException), match=f"user '?bad{number}"
        ):
            sandbox.commands.run("touch /tmp/ran", user=f"bad{number}")
    assert output(sandbox, "ls /tmp", user="good") == ""


def test_no_privileged_file_can_be_left_on_a_host_path(hutch, point_sdk):
    script = """
import contextlib, os, struct, sys
os.chdir("/shared")
setuid_capability = struct.pack("<5I", 0x2000001, 1 << 7, 0, 0, 0)
def create(name, mode=0o755):
    os.close(os.open(f"{name}-{sys.argv[1]}", os.O_CREAT, mode))
    return f"{name}-{sys.argv[1]}"
for way in (
    lambda: create("plain"),
    lambda: create("open", 0o6755),
    lambda: os.chmod(create("setuid"), 0o4755),
    lambda: os.chmod(create("setgid"), 0o2755),
    lambda: os.fchmod(os.open(create("fchmod"), os.O_RDONLY), 0o6755),
    lambda: os.mknod(f"mknod-{sys.argv[1]}", 0o106755),
    lambda: os.setxattr(create("capable"), "security.capability", setuid_capability),
):
    with contextlib.suppress(OSError):
        way()
"""
    shared = hutch.mkdir(hutch.folder / "shared")
    with hutch.serve("--rw", f"{shared}:/shared") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        sandbox.files.write("/tmp/leave.py", script)
        for user in "user", "root":
            sandbox.commands.run(f"python3 /tmp/leave.py {user}", user=user)
        value(sandbox, f"import sys; sys.argv.append('cell')\n{script}")
    modes = {path.name: path.stat().st_mode for path in shared.iterdir()}
    assert {"plain-user", "plain-cell"} <= set(modes)
    assert [name for name, mode in modes.items() if mode & (stat.S_ISUID | stat.S_ISGID)] == []
    assert [path for path in shared.iterdir() if "security.capability" in os.listxattr(path)] == []


def test_root_inside_cannot_loosen_its_limits(sandbox, level):
    assert output(sandbox, "ls -A /sys/fs/cgroup; grep -c ' cgroup' /proc/mounts || true") == "0"
    if not level.has_kernel:
        assert output(sandbox, "ls -A /sys") == ""
        lines = output(sandbox, "cat /proc/self/cgroup").split()
        assert {line.split(":")[2] for line in lines} == {"/"}
    for command in (
        "mount -t cgroup2 none /tmp",
        "unshare --user --map-root-user --cgroup --mount true",
        "false" if level.name == "microvm" else "ulimit -f unlimited",
        "echo 1 > /proc/sys/user/max_user_namespaces",
    ):
        assert attempt(sandbox, command, user="root").exit_code not in (0, 127), command
    assert attempt(sandbox, "ulimit -f 1000", user="root").exit_code == 0


def test_a_killed_sandbox_leaves_no_process_and_no_cgroup(server, sandbox):
    def cgroups():
        homes = cgroups_of(server.process.pid)
        return [home / sandbox.sandbox_id for home in homes if (home / sandbox.sandbox_id).exists()]

    name = unique_name()
    sandbox.commands.run(f"(trap '' TERM; setsid bash -c 'exec -a {name} sleep 60' &)", user="root")
    wait_until(lambda: named(name), "it sleeps")
    is_hard = serving.protections(server, sandbox)["limits"]["pids"]["enforcement"] == "hard"
    assert bool(cgroups()) == is_hard
    sandbox.kill()
    assert not named(name)
    wait_until(lambda: not cgroups(), "its cgroups are removed")


@as_caller
@process_only("test_serve_levels.py covers the other levels")
def test_the_isolation_in_force_is_reported_and_what_the_host_lacks_is_refused(server):
    with Sandbox.create(metadata={"hutch.isolation": "process"}) as sandbox:
        report = serving.protections(server, sandbox)
    assert (report["isolation"], report["kernel"]) == ("process", "shared")
    for level in "microvm", "kubernetes", "":
        with pytest.raises(e2b.SandboxException, match="cannot isolate at the level"):
            Sandbox.create(metadata={"hutch.isolation": level})


def test_the_hosts_sockets_and_the_api_are_out_of_reach(server, sandbox):
    path, abstract = str(server.hutch.folder / "host.sock"), "\0" + unique_name()
    with socket.socket(socket.AF_UNIX) as by_path, socket.socket(socket.AF_UNIX) as by_name:
        for listener, address in (by_path, path), (by_name, abstract):
            listener.bind(address)
            listener.listen()
        os.chmod(path, 0o777)
        value(sandbox, CONNECT)
        addresses = [path, abstract, ("127.0.0.1", server.port)]
        assert value(sandbox, f"[*map(reaches, {addresses})]") == "[False, False, False]"
        addresses[0] = "/tmp/own.sock"
        value(sandbox, f"own = [*map(listen, {addresses})]")
        assert value(sandbox, f"[*map(reaches, {addresses})]") == "[True, True, True]"
    assert value(sandbox, "[name for _, name in socket.if_nameindex()]") == "['lo']"


def test_a_host_socket_in_a_shown_folder_is_fenced_off_or_said_not_to_be(caller, point_sdk):
    shown = caller.mkdir(caller.folder / "shown")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(shown / "sock"))
        listener.listen()
        with caller.serve("--ro", f"{shown}:/shown") as server:
            point_sdk(server)
            sandbox = Sandbox.create()
            reached = value(sandbox, f"{CONNECT}\nreaches('/shown/sock')") == "True"
            assert serving.protections(server, sandbox)["sockets_fenced"] is not reached


@not_at("gvisor", "it has no /proc/sysvipc")
def test_sandboxes_cannot_see_each_other(sandbox):
    name = unique_name()
    addresses = [("127.0.0.1", 8000), f"\0{name}"]
    folders = "/tmp /var/tmp /dev/shm /code /home/user"
    sandbox.commands.run(
        f"for f in {folders}; do touch $f/{name}; done; ipcmk -Q; (exec -a {name} sleep 60) &"
    )
    value(sandbox, f"{CONNECT}\nown = [*map(listen, {addresses})]")
    wait_until(lambda: named(name), "it sleeps")

    def traces(where):
        counts = output(
            where,
            f"find {folders} -name {name} | wc -l; tail -n +2 /proc/sysvipc/msg | wc -l;"
            "cat /proc/[0-9]*/comm | grep -x sleep | wc -l",
        )
        return counts.split(), value(where, f"{CONNECT}\nsum(map(reaches, {addresses}))")

    assert traces(sandbox) == (["5", "1", "1"], "2")
    with Sandbox.create() as neighbour:
        assert traces(neighbour) == (["0", "0", "0"], "0")


@as_caller
def test_a_program_and_its_arguments_are_never_read_as_options(server, sandbox):
    def start(program, *args):
        body = serving.frame({"process": {"cmd": program, "args": args}})
        headers = serving.access(server, sandbox) | STREAM_TYPE
        return serving.unframe(server.request("POST", START, body, headers)[1])

    assert "--help: command not found" in start("--help", "true")[-1]["error"]["message"]
    sandbox.commands.run("mkdir -p .local/bin; cp /bin/echo .local/bin/--help")
    assert serving.stdout_of(start("--help", "--rw", "/", "$(id);")) == b"--rw / $(id);\n"


@process_only("it watches the guest in the host's /proc")
def test_a_requests_variables_reach_only_the_guests_own_processes(server):
    name = unique_name()
    envs = {"LD_PRELOAD": f"/{name}.so", "http_proxy": f"http://{name}.invalid", "HUTCH_HOME": name}
    with Sandbox.create(envs=envs) as sandbox:
        command = sandbox.commands.run(f"exec -a {name} sleep 60", envs=envs, background=True)
        assert name in value(sandbox, "import os; os.environ['LD_PRELOAD']", envs=envs)
        (guest,) = wait_until(lambda: named(name), "it sleeps")
        assert name in output(sandbox, f"cat /proc/{command.pid}/environ")
        ours = [
            pid
            for pid, argv in serving.descendants(server.process.pid).items()
            if argv[0].endswith(("hutch-keeper", "hutch-agent")) or "warm" in argv
        ]
        assert len(ours) >= 4 and guest not in ours
        for pid in server.process.pid, *ours:
            with contextlib.suppress(PermissionError, FileNotFoundError, ProcessLookupError):
                assert name.encode() not in Path(f"/proc/{pid}/environ").read_bytes()
    with Sandbox.create() as later:
        assert name not in value(later, "import os; os.environ") + output(later, "env")
    assert name not in server.log


def test_only_the_variables_that_the_operator_names_reach_a_sandbox(caller, point_sdk):
    caller.env |= {"PASSED": "from-host", "WITHHELD": "host-secret"}
    with caller.serve("--env", "PASSED", "--env", "GIVEN=operator") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        assert output(sandbox, "echo $PASSED $GIVEN") == "from-host operator"
        seen = attempt(sandbox, "cat /proc/[0-9]*/environ", user="root").stdout
        # This is the agent's own, which with one id it cannot read.
        if caller.identity.has_range:
            seen += sandbox.files.read("/proc/self/environ")
        seen += value(sandbox, "import os; os.environ, open('/proc/self/environ').read()")
        assert "from-host" in seen
        assert "host-secret" not in seen
        assert server.key not in seen


def test_a_read_only_path_is_read_and_a_writable_one_written(hutch, point_sdk):
    data = hutch.write(hutch.folder / "data/input", "given", 0o600).parent
    results = hutch.mkdir(hutch.folder / "results")
    with hutch.serve("--ro", data, "--rw", f"{results}:/results") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        assert output(sandbox, f"tee /results/by-command < {data}/input") == "given"
        value(sandbox, f"import shutil; shutil.copy('{data}/input', '/results/by-cell')")
        assert "Read-only file system" in attempt(sandbox, f"rm {data}/input", user="root").stderr
        with pytest.raises(e2b.SandboxException, match="Read-only file system"):
            sandbox.files.write(f"{data}/input", "changed")
        sandbox.files.write("/results/by-upload", sandbox.files.read(f"{data}/input"))
        sandbox.kill()
    assert (data / "input").read_text() == "given"
    assert {path.name: path.read_text() for path in results.iterdir()} == dict.fromkeys(
        ["by-command", "by-cell", "by-upload"], "given"
    )


def test_the_state_folder_is_hidden_inside_a_shown_folder(hutch, point_sdk):
    hutch.write(hutch.folder / "visible", "shown")
    with hutch.serve("--ro", f"{hutch.folder}:/shown") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        assert sandbox.files.read("/shown/visible") == "shown"
        assert attempt(sandbox, "ls -A /shown/state", user="root").stdout == ""


def test_what_the_default_user_leaves_on_a_host_path_is_the_operators(hutch, point_sdk):
    results = hutch.mkdir(hutch.folder / "results")
    with hutch.serve("--rw", f"{results}:/results") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        sandbox.commands.run("mkdir /results/made; touch /results/made/file")
        sandbox.files.write("/results/uploaded/file", "")
    assert [path.stat().st_uid for path in results.rglob("*")] == [hutch.identity.uid] * 4


def test_a_policy_file_applies_and_flags_win(caller, point_sdk):
    data = caller.write(caller.folder / "data/input", "given").parent
    policy = {"ro": [f"{data}:/data"], "env": {"A": "file"}, "memory": "200M", "allow": []}
    path = caller.write(caller.folder / "policy.json", json.dumps(policy))
    with caller.serve("--memory=300M", "--policy", path) as server:
        point_sdk(server)
        sandbox = Sandbox.create(allow_internet_access=True)
        assert output(sandbox, "echo $A $(cat /data/input)") == "file given"
        assert sandbox.get_info().memory_mb == 300
        assert serving.protections(server, sandbox)["network"] == "none"
        assert value(sandbox, "import socket; len(socket.if_nameindex())") == "1"


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"memroy": "1G"}, 'did you mean "memory"'),
        ({"memory": "lots"}, "lots"),
        ({"isolation": "vm"}, "no level 'vm'"),
        ({"allow": ["example..invalid"]}, "'example..invalid'"),
        ({"out": ["/a:b"]}, "`hutch run` only"),
        ({"ro": ["absent"]}, "absent"),
        ({"ro": [".:/proc/x"]}, "/proc belongs to the sandbox"),
        ({"ro": [".:/usr/no-such-folder"]}, "cannot mount at /usr/no-such-folder"),
        ({"ro": ["/proc:/host"]}, "control of the host"),
    ],
)
def test_a_wall_that_cannot_be_built_stops_the_server_from_starting(caller, policy, cause):
    path = caller.write(caller.folder / "policy.json", json.dumps(policy))
    done = caller("serve", "--policy", path, "--", "echo", "started")
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr


@pytest.mark.parametrize("hutch", ["single" if os.getuid() == 0 else "caller"], indirect=True)
def test_a_host_without_user_namespaces_gets_no_server(hutch):
    def serve_with(most):
        script = f'echo {most} > /proc/sys/user/max_user_namespaces; exec "$@"'
        unprivileged = ["unshare", "--user", "--map-user=1", "--map-group=1", "--keep-caps"]
        argv = [*unprivileged, "sh", "-ec", script, "sh", "setpriv", "--ambient-caps=-all"]
        argv = hutch.identity.wrap([*argv, hutch.program, "serve", "--", "echo", "started"])
        options = {"cwd": hutch.project, "env": hutch.env, "capture_output": True, "text": True}
        return subprocess.run(argv, check=False, **options)

    assert serve_with(100).stdout == "started\n"
    refused = serve_with(0)
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "user.max_user_namespaces is 0" in refused.stderr

"""`hutch serve` with stored templates."""

import json
import mmap

import e2b
import injecting
import pytest
import serving
import tiny_images as images
from e2b_code_interpreter import Sandbox
from harness import wait_until
from levels import needs_setuid, not_at, process_only
from mocks import http_mock
from serving import MIB, as_caller, attempt, descendants, layers, output, value
from tiny_images import APP, Node, accounts, busybox, store, stored_layers, text

trusted = injecting.trusted

SITE = "/opt/site"
# It notes who imported it, and what that process could see.
WITNESS = """
import os
PID = os.getpid()
def signals(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
SEEN = sum(map(signals, range(1, 300)))
ROOT = {name: os.listdir(name) for name in ("/", "/proc", "/.hutch")}
try:
    open("/planted", "w").close()
except OSError:
    pass
"""


def keepers(server):
    """Each has a janitor, which looks the same."""
    programs = [argv[0] for argv in descendants(server.process.pid).values()]
    return sum(program.endswith("hutch-keeper") for program in programs) // 2


def store_python(hutch, name, *more, **config):
    layers = busybox(), images.python(), {f"{SITE}/witness.py": text(WITNESS)}, *more
    store(hutch, name, *layers, Env=[f"PYTHONPATH={SITE}"], **config)
    images.amend_record(hutch, name, warm_modules=["witness", "absent"])


def is_warm(sandbox):
    return value(sandbox, "import sys; 'witness' in sys.modules") == "True"


def test_the_images_user_folder_and_variables_apply(server):
    profile = {"/etc/profile": text("PATH=/bin; for f in /etc/profile.d/*; do . $f; done")}
    config = {"User": "app", "WorkingDir": "/work", "Env": ["PATH=/opt/b n:/bin", "A=1", "B=1"]}
    store(
        server.hutch, "set", busybox(), accounts(), profile | {"/etc/profile.d": Node()}, **config
    )
    with Sandbox.create("set", envs={"B": "2"}) as sandbox:
        assert output(sandbox, "pwd; id -un; touch new").split() == ["/work", "app"]
        assert output(sandbox, "echo $HOME $PATH $A $B") == "/home/app /opt/b n:/bin 1 2"
        assert output(sandbox, "pwd", cwd="/etc") == "/etc"
        assert sandbox.files.write("note", "text").path == "/home/app/note"
        assert output(sandbox, "stat -c %u ~/note") == str(APP)
        assert output(sandbox, "id -un", user="user") == "app"
        with pytest.raises(e2b.AuthenticationException, match="ghost"):
            output(sandbox, "true", user="ghost")
        if server.hutch.identity.has_range:
            assert output(sandbox, "id -Gn") == "app staff"
            assert attempt(sandbox, "touch /bin/new").exit_code == 1
            assert output(sandbox, "touch /bin/new; id -un", user="root") == "root"


@as_caller
@pytest.mark.parametrize(
    ("layer", "user", "expected"),
    [
        (accounts(images.E2B_USER) | {"/home/user": Node(owner=1000)}, "", "1000 1000 /home/user"),
        (accounts(), "", "0 0 /root"),
        ({"/other": Node()}, "", "0 0 /"),
        ({"/other": Node()}, "4321:77", "4321 77 /"),
    ],
    ids=["user", "no-user", "no-passwd", "numeric"],
)
def test_who_runs_a_command(server, layer, user, expected):
    store(server.hutch, "who", busybox(), layer, User=user)
    with Sandbox.create("who") as sandbox:
        assert output(sandbox, "echo $(id -u) $(id -g) $PWD; touch /tmp/new") == expected


@as_caller
def test_an_image_needs_no_shell_and_no_glibc(server):
    store(server.hutch, "musl", images.musl(server.hutch.folder))
    with Sandbox.create("musl") as sandbox:
        headers = serving.access(server, sandbox) | serving.STREAM_TYPE
        request = serving.frame({"process": {"cmd": "/hello"}})
        _, body = server.request("POST", serving.START, request, headers)
        assert serving.stdout_of(serving.unframe(body)) == b"musl 0"
        sandbox.files.write("/a/b", "text")
        assert sandbox.files.read("/a/b") == "text"
        with pytest.raises(e2b.SandboxException, match="/bin/sh"):
            sandbox.commands.run("true")
        assert "python3: command not found" in sandbox.run_code("1").error.value


@needs_setuid
def test_usr_is_writable_and_the_images_setuid_programs_work(server):
    sudo = images.programs("/usr/bin/id")
    sudo["/usr/bin/id"].mode = 0o4755
    store(server.hutch, "sudo", busybox(), accounts(images.E2B_USER), sudo)
    with Sandbox.create("sudo") as one, Sandbox.create("sudo") as other:
        output(one, "echo changed > /usr/new; rm /bin/vi", user="root")
        assert output(other, "ls /bin/vi; test ! -e /usr/new") == "/bin/vi"
        expected = "0" if server.hutch.identity.has_range else "1000"
        assert output(one, "/usr/bin/id -ru; /usr/bin/id -u").split() == ["1000", expected]


@as_caller
@not_at("microvm", "its files are on its own disk")
def test_sandboxes_share_their_templates_files(server):
    store(server.hutch, "large", busybox(), {"/large": Node(bytes(8 * MIB))})
    with Sandbox.create("large") as sandbox:
        assert output(sandbox, "cat /large | wc -c") == str(8 * MIB)
        (folder,) = server.hutch.state.glob(f"stores/*/sandboxes/{sandbox.sandbox_id}")
        assert [path for path in folder.glob("upper/**/*") if path.is_file()] == []


@as_caller
def test_the_most_layers_that_a_template_can_have(server):
    store(server.hutch, "deep", busybox(), *images.many_layers(126))
    with Sandbox.create("deep") as sandbox:
        assert output(sandbox, "ls /n; cat /top").split() == ["124", "125", "125"]


def test_an_images_links_lead_nowhere_outside(server):
    canary = images.make_canary(server.hutch)
    links = images.misleading(canary) | {"/layers": Node(link="/.hutch/layers")}
    store(server.hutch, "links", busybox(), links)
    with Sandbox.create("links") as sandbox:
        assert "localhost" in output(sandbox, "ls /proc/self/ >/dev/null; cat /etc/hosts")
        assert "canary" not in attempt(sandbox, "cat /etc/passwd /out/passwd").stdout
        assert attempt(sandbox, "ls /layers/").exit_code == 1
        sandbox.files.write("/tmp/new", "text")
    assert images.is_untouched(canary)


@process_only("only there is a template's warm process outside its sandboxes")
def test_cells_use_the_templates_python_warm(server):
    store_python(server.hutch, "py", accounts(images.E2B_USER), WorkingDir="/work")
    with Sandbox.create("py") as sandbox:
        assert is_warm(sandbox)
        assert value(sandbox, "import os; os.getcwd(), os.getuid()") == "('/work', 1000)"
    with Sandbox.create("py") as sandbox:
        sandbox.files.write(f"{SITE}/witness.py", "PID = 'upgraded'", user="root")
        assert not is_warm(sandbox)
        assert value(sandbox, "import witness; witness.PID") == "upgraded"


@as_caller
@process_only("only there is a template's warm process outside its sandboxes")
def test_forks_have_no_generator_or_memory_of_a_module_in_common(server):
    def store_witness(name, code):
        store_python(server.hutch, name, {f"{SITE}/witness.py": text(code)})

    store_witness("dice", "from random import Random; FREE, FIXED = Random(), Random(1)")
    draws = []
    for _ in range(2):
        with Sandbox.create("dice") as sandbox:
            assert is_warm(sandbox)
            code = "from witness import *; [FREE.random(), FIXED.random()]"
            draws.append(sandbox.run_code(code).results[0].json)
    assert [first == second for first, second in zip(*draws, strict=True)] == [False, True]

    mapping = "ctypes.CDLL(None).mmap(None, ctypes.c_size_t(1), 3, {}, -1, ctypes.c_long(0))"
    for kind, flags in ("private", mmap.MAP_PRIVATE), ("shared", mmap.MAP_SHARED):
        store_witness(kind, "import ctypes; " + mapping.format(flags | mmap.MAP_ANONYMOUS))
        with Sandbox.create(kind) as sandbox:
            assert is_warm(sandbox) == (kind == "private")


@as_caller
def test_a_python_that_cannot_join_starts_cold(server):
    (module,) = [path for path in images.python() if path.endswith("ctypes/__init__.py")]
    store_python(server.hutch, "cold", {module: text("raise ImportError")})
    with Sandbox.create("cold") as sandbox:
        assert not is_warm(sandbox)


@as_caller
@process_only("only there is a template's warm process outside its sandboxes")
def test_a_warm_process_sees_nothing_of_other_templates(server):
    store(server.hutch, "other", busybox())
    store_python(server.hutch, "nosy")
    with Sandbox.create("other") as other:
        output(other, "for i in $(seq 30); do sleep 60 >/dev/null 2>&1 & done")
        with Sandbox.create("nosy") as sandbox:
            assert is_warm(sandbox)
            # The keeper, its janitor, the warm process and this sandbox's agent.
            assert 3 <= int(value(sandbox, "import witness; witness.SEEN")) <= 4
            root = json.loads(
                serving.printed(sandbox, "import json; print(json.dumps(witness.ROOT))")
            )
            assert root["/proc"] == []
            assert "layers" not in root["/.hutch"]
            assert attempt(sandbox, "ls /planted").exit_code == 1


@as_caller
@process_only("only there is a template's warm process outside its sandboxes")
def test_a_warm_process_cannot_keep_its_sandboxes_files_from_removal(server):
    # Its neighbours in its own pid namespace: the keeper is 1, and the janitor 2.
    stop = "import os, signal\nif os.getuid() == 0: os.kill(2, signal.SIGSTOP)"
    store_python(server.hutch, "rude", accounts(), {f"{SITE}/witness.py": text(stop)}, User="app")
    with Sandbox.create("rude") as sandbox:
        assert is_warm(sandbox)
    files = f"stores/*/sandboxes/{sandbox.sandbox_id}"
    wait_until(lambda: not list(server.hutch.state.glob(files)), "its files are gone")


def test_what_a_name_means(caller, point_sdk):
    def root_of(name=None):
        with Sandbox.create(name) as sandbox:
            return attempt(sandbox, "cat /which").stdout or "host"

    with caller.serve() as server:
        point_sdk(server)
        assert root_of("base") == "host"
        for name in "base", "code-interpreter-v1", "own:v2":
            store(caller, name, busybox(), {"/which": text(name)})
        assert [root_of(name) for name in ("base", None, "own:v2", "host")] == [
            *("base", "code-interpreter-v1", "own:v2", "host")
        ]
        with http_mock() as registry:
            for name in "own", "../base", f"127.0.0.1:{registry.port}/image", "":
                status, answer = server.request("POST", "/sandboxes", {"templateID": name})
                assert (status, f"'{name}' not found" in answer["message"]) == (404, True)
            assert registry.connections == 0
    with caller.serve("--template=own:v2") as server:
        point_sdk(server)
        assert (root_of("base"), root_of("host")) == ("own:v2", "host")
    done = caller("serve", "--template=absent", "--", "true")
    assert (done.returncode, "'absent' not found" in done.stderr) == (125, True)


def test_beyond_loopback_only_stored_templates_are_offered(caller, point_sdk):
    store(caller, "base", busybox())
    flags = "--listen=0.0.0.0:0", "--isolation=process", "--allow=none", "--template=base"
    with caller.serve(*flags) as server:
        assert server.request("POST", "/sandboxes", {"templateID": "base"})[0] == 201
        status, answer = server.request("POST", "/sandboxes", {"templateID": "host"})
        assert (status, "--template host" in answer["message"]) == (404, True)


def test_a_rebuilt_template_lasts_as_long_as_its_sandboxes(caller, point_sdk):
    store(caller, "t", busybox(), {"/version": text("old")})
    old_layers = stored_layers(caller)
    with caller.serve() as server:
        point_sdk(server)
        assert keepers(server) == 1
        old, twin = Sandbox.create("t"), Sandbox.create("t")
        assert keepers(server) == 2
        store(caller, "t", busybox(), {"/version": text("new")})
        new = Sandbox.create("t")
        twin.kill()
        assert [output(each, "cat /version") for each in (old, new)] == ["old", "new"]
        assert old_layers < stored_layers(caller)
        old.kill()
        wait_until(lambda: keepers(server) == 2, "the old keeper has ended")
        # A sandbox's folder, which goes a little after it, pins its template.
        wait_until(lambda: len(layers(caller)) == 1, "only the new sandbox has files")
        caller("template", "rm", "--cache")
        assert len(old_layers - stored_layers(caller)) == 1


@not_at("microvm", "a keeper that a seed has started has no name, and does not stay")
def test_few_idle_templates_are_kept(caller, point_sdk):
    with caller.serve() as server:
        point_sdk(server)
        for number in range(20):
            store(caller, f"t{number}", {"/number": text(str(number))})
            Sandbox.create(f"t{number}").kill()
            wait_until(lambda: not serving.layers(caller), "its files are gone")
        assert 16 <= keepers(server) - 1 <= 17


def test_cpu_and_memory_are_chosen_within_the_ceiling(caller, point_sdk):
    def size(**metadata):
        asked = {f"hutch.{name}": amount for name, amount in metadata.items()}
        with Sandbox.create("t", metadata=asked) as sandbox:
            info = sandbox.get_info()
            return info.cpu_count, info.memory_mb

    store(caller, "t", busybox())
    images.amend_record(caller, "t", cpu_millis=8000, memory_bytes=256 * MIB)
    with caller.serve("--cpus=2", "--memory=1G") as server:
        point_sdk(server)
        assert size() == (2, 256)
        assert size(cpus="1", memory="1G") == (1, 1024)
        for asked, cause in [
            ({"memory": "2G"}, "--memory"),
            ({"memory": "none"}, "--memory"),
            ({"cpus": "2.5"}, "--cpus"),
            ({"cpus": "many"}, "hutch.cpus"),
            ({"disk": "1G"}, "reserved"),
        ]:
            with pytest.raises(e2b.SandboxException, match=cause):
                size(**asked)
        hold = "dd if=/dev/zero of=/dev/null bs=128M count=20"
        assert attempt(Sandbox.create("t"), hold).exit_code == 0
        small = Sandbox.create("t", metadata={"hutch.memory": "64M"})
        assert "memory limit (64M)" in attempt(small, hold).error


def test_the_gateway_is_trusted_beside_the_images_own_roots(caller, trusted, point_sdk):
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    store(caller, "t", busybox(), images.python(), {bundle: text("# own roots\n")})
    flags = f"--resolve={injecting.HOST}=127.0.0.1", f"--allow={injecting.HOST}:*"
    rules = {"rules": {injecting.HOST: [{"transform": {"headers": {"Authorization": "added"}}}]}}
    with (
        http_mock(tls=trusted[1]) as mock,
        caller.serve(*flags, env={"SSL_CERT_FILE": str(trusted[0].pem)}) as server,
    ):
        point_sdk(server)
        sandbox = Sandbox.create("t", network=rules)
        url = f"https://{injecting.HOST}:{mock.port}/"
        assert value(sandbox, f"import urllib.request as u; u.urlopen('{url}').status") == "200"
        assert injecting.received(mock) == ["added"]
        assert output(sandbox, f"cmp {bundle} $SSL_CERT_FILE && tail -n1 {bundle}") == "# own roots"


@pytest.mark.parametrize(
    ("modules", "flag", "warm"),
    [(["json"], "--ro", True), (["json"], "--rw", False), ([], "--ro", False)],
)
@process_only("only there is a template's warm process outside its sandboxes")
def test_an_images_python_is_warm_only_if_asked_and_the_host_is_not_writable(
    caller, point_sdk, modules, flag, warm
):
    store_python(caller, "py")
    images.amend_record(caller, "py", warm_modules=modules)
    with caller.serve(flag, f"{caller.project}:/shown") as served:
        point_sdk(served)
        with Sandbox.create("py") as sandbox:
            assert value(sandbox, "'warm' in open('/proc/self/cmdline').read()") == str(warm)

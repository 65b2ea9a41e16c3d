"""A server with a kubeconfig: its settings, its templates, and what it makes of the cluster."""

import contextlib
import json
import sys

import e2b
import pytest
from cluster import node as nodes
from cluster.meddler import Meddler
from cluster.node import GUEST_IMAGE
from clustering import await_removal, labelled, place_of, pod_of, resource_of
from conftest import fresh_hutch
from e2b_code_interpreter import Sandbox
from harness import wait_until
from levels import at_kubernetes
from serving import attempt, output, protections

pytestmark = at_kubernetes
TINY_IMAGE = "localhost/tiny:1"
TEMPLATES = {
    "base": {"image": GUEST_IMAGE},
    "rooted": {"image": GUEST_IMAGE, "root": True, "runtimeClassName": "named"},
    "no-class": {"image": GUEST_IMAGE, "runtimeClassName": "absent"},
    "no-image": {"image": "localhost/absent:1"},
    "no-node": {"image": GUEST_IMAGE, "nodeSelector": {"size": "huge"}, "storage": False},
    "no-volume": {"image": GUEST_IMAGE, "storage": False},
    "started": {
        "image": GUEST_IMAGE,
        "memory": "100M",
        "env": {"WORD": "again"},
        "start": "sleep 1; echo $WORD >>~/starts; touch /dev/shm/up; sleep inf",
        "ready": "test -e /dev/shm/up",
    },
}


@pytest.fixture(scope="module")
def templated(level, node, prefix, identities, workspace):
    config = {"Env": ["PATH=/bin", "FROM_IMAGE=yes"], "WorkingDir": "/bin"}
    nodes.write_busybox_image(workspace / "tiny.tar", TINY_IMAGE, **config)
    node.load_image(workspace / "tiny.tar")
    # gVisor's and Kata's handlers cannot be had here, so this class is runc under another name.
    named = {"kind": "RuntimeClass", "metadata": {"name": "named"}, "handler": "runc"}
    node.create({"apiVersion": "node.k8s.io/v1"} | named)
    with fresh_hutch(prefix, identities, workspace, "caller") as hutch:
        hutch.set_cluster_settings(
            templates=TEMPLATES, clientImages=["localhost/tiny:*"], startTimeout=40
        )
        with hutch.serve("--pids=50") as server:
            yield server


@pytest.fixture
def server(templated, point_sdk):
    return point_sdk(templated)


def test_any_image_serves_if_the_operator_lets_clients_name_it(server):
    with Sandbox.create(TINY_IMAGE) as sandbox:
        assert output(sandbox, "echo $FROM_IMAGE $PWD $HOME; id").split() == [
            *("yes", "/bin", "/home/user", "uid=1000(user)", "gid=1000(user)", "groups=1000(user)")
        ]
    with pytest.raises(e2b.SandboxException, match="not found"):
        Sandbox.create(GUEST_IMAGE)


def test_a_runtime_class_is_passed_on_and_may_have_a_root(node, server):
    with Sandbox.create("rooted") as sandbox:
        assert pod_of(node, sandbox)["spec"]["runtimeClassName"] == "named"
        assert protections(server, sandbox)["runtime_class"] == "named"
        assert output(sandbox, "id -u") == "1000"
        assert attempt(sandbox, "touch /etc/new").exit_code
        assert output(sandbox, "touch /etc/new && useradd other && id -u", user="root") == "0"
        sandbox.files.write("/srv/theirs/file", "")
        assert sandbox.files.write("file", "", user="root").path == "/root/file"
        owners = output(sandbox, "stat -c %U /srv/theirs/file /root/file", user="root")
        assert owners.split() == ["user", "root"]
        assert attempt(sandbox, "mknod /tmp/node c 1 3", user="root").exit_code


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("no-class", 'RuntimeClass "absent" not found'),
        ("no-image", "ErrImageNeverPull"),
        ("no-node", "did not start in time.*didn't match Pod's node affinity"),
    ],
)
def test_a_pod_that_cannot_run_says_why_and_leaves_nothing(node, server, template, words):
    with pytest.raises(e2b.SandboxException, match=words):
        Sandbox.create(template)
    ours = "-A", "-l", f"hutch/instance={server.hutch.instance}"
    wait_until(lambda: not node.get("sandboxes,pods", *ours)["items"], "nothing is left")


def test_without_a_volume_there_is_no_pause(node, server):
    with Sandbox.create("no-volume") as sandbox:
        assert "volumeClaimTemplates" not in resource_of(node, sandbox)["spec"]
        with pytest.raises(e2b.SandboxException, match="storage: false"):
            sandbox.pause()
        assert output(sandbox, "echo on >~/file; cat ~/file") == "on"
    with pytest.raises(e2b.SandboxException, match="storage: false"):
        Sandbox.create("no-volume", lifecycle={"on_timeout": "pause"})


def test_the_start_command_runs_once_in_each_pod(node, server):
    with Sandbox.create("started") as sandbox:
        assert (sandbox.get_info().memory_mb, sandbox.files.read("starts")) == (100, "again\n")
        sandbox.pause()
        status, answer = server.request(
            "POST", f"/sandboxes/{sandbox.sandbox_id}/connect", {"timeout": 60, "memoryMB": 200}
        )
        assert (status, "keeps its size" in answer["message"]) == (501, True)
        assert sandbox.connect().files.read("starts") == "again\n" * 2
        node.kubectl("delete", "pod", *place_of(resource_of(node, sandbox)))
        wait_until(lambda: sandbox.files.read("starts") == "again\n" * 3, "it has run again")


def test_going_past_the_pids_limit_ends_every_command(server):
    with Sandbox.create() as sandbox:
        script = "for i in $(seq {}); do sleep {} & done; wait; echo within"
        assert output(sandbox, script.format(30, 1)) == "within"
        assert "pids limit (50)" in attempt(sandbox, script.format(80, 20)).error
        assert output(sandbox, "pgrep -c sleep; true") == "0"


def test_sandboxes_outlast_every_server_and_the_cluster_ends_those_whose_time_is_up(
    node, caller, point_sdk
):
    with caller.serve() as first:
        point_sdk(first)
        running, ending = Sandbox.create(), Sandbox.create()
        reader = running.commands.run("read line; echo $line", background=True, stdin=True)
        resource = resource_of(node, ending)
        ending.set_timeout(2)
        first.end()
    await_removal(node, ending, resource)
    caller.env["HUTCH_HOME"] = str(caller.folder / "another-machine")
    with caller.serve() as second:
        assert second.key == first.key
        point_sdk(second)
        again = Sandbox.connect(running.sandbox_id)
        reader = again.commands.connect(reader.pid)
        again.commands.send_stdin(reader.pid, "alive\n")
        assert reader.wait().stdout == "alive\n"


def test_a_server_for_one_command_ends_its_sandboxes(node, caller):
    program = "from e2b import Sandbox; print(Sandbox.create().commands.run('echo hi').stdout)"
    done = caller("serve", "--", sys.executable, "-c", program)
    assert (done.returncode, done.stdout.strip()) == (0, "hi"), done.stderr
    assert not node.get("sandboxes", "-A", "-l", f"hutch/instance={caller.instance}")["items"]


def test_a_cluster_that_ignores_network_policy_is_found_out(node, caller, point_sdk):
    with caller.serve() as fenced, contextlib.ExitStack() as later:
        point_sdk(fenced)
        earlier = Sandbox.create().commands.run("sleep 100", background=True, timeout=0)
        later.enter_context(node.without_network_policy())
        with caller.start(
            "serve", "--listen=0", env={"HUTCH_HOME": str(caller.folder / "b")}
        ) as late:
            with pytest.raises(e2b.SandboxException, match="node does not enforce"):
                Sandbox.create()
            assert late.wait(120) == 125
            assert "does not enforce NetworkPolicy" in late.stderr.read()
        with pytest.raises(e2b.SandboxException, match="out of reach"):
            earlier.wait()
        fenced.end()

        caller.set_cluster_settings(unfenced=True)
        done = caller("serve", "--listen=0", "--allow=pypi")
        assert (done.returncode, "only policy there can be" in done.stderr) == (125, True)
        with caller.serve() as server:
            point_sdk(server)
            with Sandbox.create() as sandbox:
                assert protections(server, sandbox)["network"] == "open"
            with pytest.raises(e2b.SandboxException, match="does not enforce NetworkPolicy"):
                Sandbox.create(allow_internet_access=False)


def test_the_client_watches_and_copes_with_what_an_api_server_may_do(node, caller, point_sdk):
    token = caller.write(caller.folder / "token", "first\n")
    with Meddler(node, "first") as api:
        config = node.write_kubeconfig(caller.folder / "config", {"tokenFile": "token"}, api.url)
        with caller.serve(env={"KUBECONFIG": str(config)}) as server:
            point_sdk(server)
            api.faults += [("POST", "/sandboxes", "busy"), ("POST", "/sandboxes", "lost answer")]
            api.requests.clear()
            sandbox = Sandbox.create()
            times = [when for when, method, _ in api.requests if method == "POST"]
            assert len(times) == 3
            assert times[1] - times[0] >= 2
            assert not [path for _, method, path in api.requests if method == "GET"]
            assert len(labelled(node, "sandboxes", sandbox)) == 1

            api.token = "second"
            token.write_text(api.token)
            for fault, seconds in ("conflict", 1000), ("lost answer", 2000):
                api.faults.append(("PATCH", "/sandboxes", fault))
                before = sandbox.get_info().end_at
                sandbox.set_timeout(seconds)
                assert sandbox.get_info().end_at > before
            assert not api.faults

            # What it misses while its watches say nothing, it learns from the list that follows.
            api.is_deaf = True
            node.kubectl("delete", "pod", *place_of(resource_of(node, sandbox)))
            api.expire_watches()
            assert output(sandbox, "echo again") == "again"


def test_a_credential_plugin_is_asked_again_once_its_token_is_refused(node, caller):
    answer = {"status": {"token": "%s"}}
    script = f"printf '{json.dumps(answer)}' $(cat $TOKEN_AT)"
    token = caller.write(caller.folder / "token", "first")
    plugin = {
        "command": "sh",
        "args": ["-c", script],
        "env": [{"name": "TOKEN_AT", "value": str(token)}],
    }
    with Meddler(node, "first") as api:
        config = node.write_kubeconfig(caller.folder / "config", {"exec": plugin}, api.url)
        with caller.serve(env={"KUBECONFIG": str(config)}) as server:
            api.token = "second"
            assert server.request("POST", "/secrets", {"name": "a", "value": "b"})[0] == 500
            token.write_text(api.token)
            assert server.request("POST", "/secrets", {"name": "a", "value": "b"})[0] == 201

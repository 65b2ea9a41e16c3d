"""Two replicas share the sandboxes, and outlive each other, a pod, and the API server."""

import concurrent.futures
import threading

import clustering
import e2b
import pytest
from clustering import await_removal, join, place_of, pod_of, resource_of, through
from e2b_code_interpreter import Sandbox
from harness import Service, wait_until
from levels import at_kubernetes
from serving import output, value

pytestmark = at_kubernetes
service, replicas = clustering.service, clustering.replicas


def listed(replica):
    return [each["sandboxID"] for each in replica.request("GET", "/v2/sandboxes")[1]]


def at_once(replicas, method, path, body=None):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return sorted(pool.map(lambda each: each.request(method, path, body)[0], replicas))


def succeeds(action):
    try:
        return action()
    except Exception:
        return None


def test_what_one_replica_has_done_the_other_knows_at_once(replicas):
    first, second = replicas
    made = [Sandbox.create(**through(each), envs={"A": "b"}) for each in replicas]
    sandbox, path = made[0], f"/sandboxes/{made[0].sandbox_id}"
    assert listed(first) == listed(second)
    assert listed(first)[:2] == [made[1].sandbox_id, made[0].sandbox_id]
    value(sandbox, "x = 41")
    reader = sandbox.commands.run("read line; echo $A $line", background=True, stdin=True)
    other = join(sandbox, second)
    assert value(other, "x + 1") == "42"
    other.commands.send_stdin(reader.pid, "it\n")
    assert reader.wait().stdout == "b it\n"
    for seconds in range(700, 720):
        assert (
            replicas[seconds % 2].request("POST", f"{path}/timeout", {"timeout": seconds})[0] == 204
        )
        assert first.request("GET", path) == second.request("GET", path)
    assert other.kill()
    assert not sandbox.is_running()
    assert first.request("GET", path)[0] == 404
    assert made[1].kill()


def test_changes_that_come_to_both_at_once_all_happen_once(node, replicas):
    with Sandbox.create() as sandbox:
        path = f"/sandboxes/{sandbox.sandbox_id}"
        sandbox.files.write("kept", "yes")
        with concurrent.futures.ThreadPoolExecutor() as pool:
            for n in range(1, 11):
                changes = [
                    ("PUT", f"{path}/network", {"denyOut": [f"192.0.2.{n}/32"]}),
                    ("POST", f"{path}/timeout", {"timeout": 1000 * n}),
                ]
                before = sandbox.get_info().end_at
                answers = pool.map(lambda to, change: to.request(*change)[0], replicas, changes)
                assert list(answers) == [204, 204]
                info = sandbox.get_info()
                assert (info.network["deny_out"], info.end_at > before) == (
                    [f"192.0.2.{n}/32"],
                    True,
                )
        assert at_once(replicas, "POST", f"{path}/pause", {}) == [204, 409]
        assert set(at_once(replicas, "POST", f"{path}/connect", {"timeout": 300})) <= {200, 201}
        assert [join(sandbox, each).files.read("kept") for each in replicas] == ["yes"] * 2
        log = str(replicas[1].request("GET", f"/v2{path}/logs")[1])
        assert (log.count("paused, with"), log.count("resumed from")) == (1, 1)


def test_a_timeout_pauses_or_ends_a_sandbox_unless_the_other_has_moved_it(node, replicas):
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    pausing = Sandbox.create(timeout=100, lifecycle=lifecycle)
    ending, prolonged = (Sandbox.create(**through(replicas[0])) for _ in range(2))
    resource = resource_of(node, ending)
    pausing.files.write("kept", "yes")
    prolonged.set_timeout(3)
    join(prolonged, replicas[1], timeout=300)
    for sandbox in pausing, ending:
        sandbox.set_timeout(3)
    await_removal(node, ending, resource)
    assert pausing.get_info().state == "paused"
    assert pausing.files.read("kept") == "yes"
    assert pausing.get_info().state == "running"
    assert output(prolonged, "echo on") == "on"
    assert pausing.kill() & prolonged.kill()


def test_secrets_and_keys_are_the_clusters(chart, replicas):
    first, second = replicas
    assert at_once(replicas, "POST", "/secrets", {"name": "twice", "value": "made-up"})[0] == 201
    assert [len(each.request("GET", "/secrets")[1]) for each in replicas] == [1, 1]
    assert "made-up" not in chart.kubectl(
        "get",
        "secrets",
        "-o",
        'go-template={{range .items}}{{range .data}}{{base64decode . | printf "%q"}}{{end}}{{end}}',
    )
    assert first.request("DELETE", "/secrets/twice")[0] == 204
    assert second.request("GET", "/secrets/twice")[0] == 404

    def key_command(pod, *words):
        return chart.kubectl("exec", pod["metadata"]["name"], "--", "hutch", "key", *words).strip()

    pods = chart.replicas()
    key = key_command(pods[0], "create", "acme")
    with Sandbox.create() as ours, Sandbox.create(api_key=key, **through(second)) as theirs:
        assert output(join(theirs, first, api_key=key), "echo hello") == "hello"
        assert theirs.sandbox_id not in listed(first)
        assert (
            second.request("GET", f"/sandboxes/{ours.sandbox_id}", None, {"X-API-Key": key})[0]
            == 404
        )
    key_command(pods[1], "revoke", "acme")
    wait_until(
        lambda: first.request("GET", "/sandboxes", None, {"X-API-Key": key})[0] == 401,
        "it is revoked",
    )


def test_no_sandbox_is_lost_with_a_replica_that_is_killed_under_load(chart, service):
    sandboxes = [Sandbox.create() for _ in range(3)]
    waiting = [
        each.commands.run("read line; echo $line", background=True, stdin=True)
        for each in sandboxes
    ]
    counts, is_over = [0] * len(sandboxes), threading.Event()

    def load(index):
        while not is_over.is_set():
            counts[index] += succeeds(lambda: output(sandboxes[index], "echo 1")) == "1"

    def await_progress():
        before = list(counts)
        wait_until(
            lambda: all(now > then + 20 for now, then in zip(counts, before, strict=True)),
            "all go on",
        )

    with concurrent.futures.ThreadPoolExecutor() as pool:
        try:
            loads = [pool.submit(load, index) for index in range(len(sandboxes))]
            for name in [pod["metadata"]["name"] for pod in chart.replicas()]:
                await_progress()
                chart.kill_replica(chart.get("pod", name))
                await_progress()
                statuses = "pod", name, "-o=jsonpath={.status.containerStatuses[0].restartCount}"
                wait_until(
                    lambda statuses=statuses: chart.kubectl("get", *statuses) != "0", "it restarts"
                )
                chart.await_replicas()
        finally:
            is_over.set()
    assert [each.result() for each in loads] == [None] * len(loads)

    # Neither replica has made these, or has seen their processes start.
    for sandbox, command, pod in zip(sandboxes, waiting, 2 * chart.replicas(), strict=False):
        again = join(sandbox, Service(chart, pod))
        reader = again.commands.connect(command.pid)
        again.commands.send_stdin(command.pid, "alive\n")
        assert reader.wait().stdout == "alive\n"
        assert again.kill()


def test_a_deleted_pod_fails_its_calls_and_is_replaced_with_its_files(node, service):
    with Sandbox.create() as sandbox:
        sandbox.files.write("kept", "yes")
        resource, former = resource_of(node, sandbox), pod_of(node, sandbox)
        command = sandbox.commands.run("sleep 600", background=True)
        node.kubectl("delete", "pod", *place_of(former), "--wait=false")
        with pytest.raises(Exception, match=r"out of reach.*a new one is starting"):
            command.wait()
        assert sandbox.files.read("kept") == "yes"
        assert not sandbox.commands.list()
        assert pod_of(node, sandbox)["metadata"]["uid"] != former["metadata"]["uid"]
    await_removal(node, sandbox, resource)


def test_a_sandbox_that_is_deleted_by_hand_ends_and_leaves_no_claim(node, service):
    sandbox = Sandbox.create()
    resource = resource_of(node, sandbox)
    node.kubectl("delete", "sandbox", *place_of(resource))
    assert not sandbox.is_running()
    await_removal(node, sandbox, resource)


def test_without_the_api_server_sandboxes_work_and_changes_fail_until_it_is_back(node, replicas):
    first, second = replicas
    kept, doomed = (Sandbox.create(**through(first)) for _ in range(2))
    resource, other = resource_of(node, doomed), join(kept, second)
    before = kept.get_info()
    changes = [
        ("POST", "/sandboxes", {"templateID": "base"}),
        ("POST", f"/sandboxes/{kept.sandbox_id}/timeout", {"timeout": 5}),
        ("DELETE", f"/sandboxes/{doomed.sandbox_id}"),
    ]
    with node.without_api_server(), concurrent.futures.ThreadPoolExecutor() as pool:
        answers = pool.map(lambda change: first.request(*change), changes)
        assert output(kept, "echo one") + output(other, "echo two") == "onetwo"
        for status, answer in answers:
            assert (status, "Kubernetes API server" in answer["message"]) == (503, True), answer
        assert kept.get_info() == before
    await_removal(node, doomed, resource)
    with wait_until(lambda: succeeds(Sandbox.create), "sandboxes can be made", 60) as later:
        wait_until(lambda: listed(first) == listed(second), "the replicas agree")
        assert {kept.sandbox_id, later.sandbox_id} <= set(listed(second))
        ids = {
            each["metadata"]["labels"]["hutch/id"]
            for each in first.chart.get("sandboxclaims")["items"]
        }
        assert ids <= set(listed(first))
    assert kept.kill()
    with pytest.raises(e2b.NotFoundException):
        doomed.get_info()

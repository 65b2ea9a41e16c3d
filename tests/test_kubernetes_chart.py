"""The chart, and what a sandbox is in the cluster. All goes through the Service."""

import os
import socket
import ssl
import subprocess
import sys

import clustering
import e2b
import injecting
import pytest
from cluster import release
from cluster.node import ADDRESS, API_SERVICE, GUEST_IMAGE
from clustering import await_removal, labelled, place_of, pod_of, resource_of, time_of
from conftest import REPOSITORY
from e2b_code_interpreter import Sandbox
from harness import Service, wait_until
from injecting import HOST, VALUE, received
from levels import at_kubernetes
from mocks import http_mock
from serving import attempt, output, protections, value

pytestmark = at_kubernetes
service, trusted = clustering.service, injecting.trusted
SIDECAR_PORT = 49980
REACHES = """
import socket, sys
for target in sys.argv[1:]:
    host, port = target.split(":")
    with socket.socket() as sock:
        sock.settimeout(2)
        print(sock.connect_ex((host, int(port))) == 0)
"""


def test_the_readmes_example_runs(service):
    example = [sys.executable, REPOSITORY / "examples/quickstart.py"]
    done = subprocess.run(example, env=os.environ, capture_output=True, text=True, check=True)
    assert 0.8 < float(done.stdout) < 1.2


def test_the_usual_size_is_a_claim_and_any_other_a_sandbox_with_those_resources(node, service):
    usual = Sandbox.create(timeout=600)
    small = Sandbox.create(timeout=600, metadata={"hutch.memory": "200M", "hutch.cpus": "0.5"})
    [claim] = labelled(node, "sandboxclaims", usual)
    assert claim["status"]["sandbox"]["name"] == resource_of(node, usual)["metadata"]["name"]
    assert not labelled(node, "sandboxclaims", small)
    limits = pod_of(node, small)["spec"]["containers"][0]["resources"]["limits"]
    assert (limits["cpu"], limits["memory"]) == ("500m", str(200 << 20))

    for sandbox in usual, small:
        sandbox.set_timeout(1000)
        resource = resource_of(node, sandbox)
        claims = labelled(node, "sandboxclaims", sandbox)
        spec = claims[0]["spec"]["lifecycle"] if claims else resource["spec"]
        late = time_of(spec["shutdownTime"]) - sandbox.get_info().end_at
        assert 0 <= late.total_seconds() <= 1
        assert sandbox.kill()
        await_removal(node, sandbox, resource)


def test_a_pause_is_a_suspension_that_keeps_the_volumes_files(node, service):
    with Sandbox.create() as sandbox:
        output(sandbox, "echo home >~/a; chmod 600 ~/a; echo tmp >/tmp/b; echo shm >/dev/shm/c")
        assert value(sandbox, "x = 1; x") == "1"
        sandbox.pause()
        resource = resource_of(node, sandbox)
        assert resource["spec"]["operatingMode"] == "Suspended"
        assert not node.kubectl("get", "pod", *place_of(resource), "--ignore-not-found")
        details = service.request("GET", f"/sandboxes/{sandbox.sandbox_id}")[1]
        assert (details["state"], details["pauseMode"]) == ("paused", "filesystem")
        [claim] = labelled(node, "sandboxclaims", sandbox)
        assert "shutdownTime" not in claim["spec"]["lifecycle"]

        sandbox.connect()
        kept = output(sandbox, "cat ~/a /tmp/b; stat -c %a ~/a; ls /dev/shm")
        assert kept.split() == ["home", "tmp", "600"]
        assert sandbox.run_code("x").error.name == "NameError"


def test_a_guest_has_no_token_no_privilege_and_no_key(node, service):
    with Sandbox.create(envs={"MINE": VALUE}) as sandbox:
        status = output(
            sandbox, "grep -E 'Uid|CapBnd|NoNewPrivs|Seccomp:' /proc/self/status", user="root"
        )
        assert status.split() == [
            *("Uid:", "1000", "1000", "1000", "1000", "CapBnd:", "0" * 16),
            *("NoNewPrivs:", "1", "Seccomp:", "2"),
        ]
        assert output(sandbox, "whoami; ls /var/run/secrets /run/hutch 2>/dev/null; true") == "user"
        with pytest.raises(e2b.AuthenticationException, match="no user 'stranger'"):
            sandbox.commands.run("true", user="stranger")
        assert "KUBERNETES" not in output(sandbox, "env")
        assert attempt(sandbox, "unshare --user true").exit_code
        assert attempt(sandbox, "touch /.hutch/x || cat /proc/1/environ").exit_code
        assert "@hutch-sidecar" not in output(sandbox, "awk '$4 == \"00010000\"' /proc/net/unix")
        report = protections(service, sandbox)
        assert (report["isolation"], report["network"]) == ("kubernetes", "gateway")
        token = service.request("GET", f"/sandboxes/{sandbox.sandbox_id}")[1]["envdAccessToken"]
        public = str([resource_of(node, sandbox), pod_of(node, sandbox)])
        assert VALUE not in public
        assert token not in public


def test_only_the_servers_reach_a_pod_and_it_reaches_nothing(node, chart, service):
    with Sandbox.create() as sandbox, Sandbox.create() as neighbour:
        replica = chart.replicas()[0]["status"]["podIP"]
        sidecar = f"{pod_of(node, neighbour)['status']['podIP']}:{SIDECAR_PORT}"
        targets = [f"{API_SERVICE}:443", f"{ADDRESS}:10250", f"{replica}:7480", sidecar]
        sandbox.files.write("reaches.py", REACHES)
        assert output(sandbox, f"python3 reaches.py {' '.join(targets)}").split() == ["False"] * 4

        # A pod that is not a sandbox reaches all of those but the last.
        options = (
            f"--image={GUEST_IMAGE}",
            "--image-pull-policy=Never",
            "--restart=Never",
            "-qi",
            "--rm",
        )
        command = "python3", "-c", REACHES, *targets
        said = node.kubectl("run", "-n", release.LOCAL, "twin", *options, "--", *command)
        assert said.split() == ["True", "True", "True", "False"]


def test_a_sidecar_speaks_only_tls_and_only_to_the_servers_key(node, service):
    """The node itself is let through any NetworkPolicy."""
    with Sandbox.create() as sandbox:
        place = pod_of(node, sandbox)["status"]["podIP"], SIDECAR_PORT
        for has_certificate in False, True:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            if has_certificate:
                context.load_cert_chain(node.folder / "admin.crt", node.folder / "admin.key")
            with context.wrap_socket(socket.create_connection(place, 10)) as stranger:
                assert stranger.version() == "TLSv1.3"
                with pytest.raises(ssl.SSLError, match=r"certificate"):
                    stranger.recv(1)
        assert output(sandbox, "echo served") == "served"


def test_the_servers_may_do_no_more_than_they_need(chart):
    def may(*action):
        account = f"--as=system:serviceaccount:{chart.name}:{chart.name}"
        try:
            return chart.kubectl("auth", "can-i", account, *action) == "yes\n"
        except AssertionError:
            return False

    assert may("create", "sandboxes")
    assert may("list", "secrets")
    assert not may("list", "secrets", "-n", "default")
    assert not may("create", "pods")
    assert not may("create", "pods", "--subresource=exec")
    assert not may("patch", "networkpolicies/another")
    assert not may("get", "nodes")
    assert chart.get("poddisruptionbudget", chart.name)["status"]["disruptionsAllowed"] == 1


def test_what_the_level_lacks_is_refused_by_name(service):
    with Sandbox.create() as sandbox:
        own = f"/sandboxes/{sandbox.sandbox_id}"
        base = {"templateID": "base"}
        for path, body, status, words in [
            (f"{own}/fork", {}, 501, "no forks"),
            (f"{own}/snapshots", {}, 501, "snapshots"),
            ("/volumes", {"name": "data"}, 501, "no volumes"),
            ("/v3/templates", {"name": "mine"}, 501, "no stored templates"),
            ("/sandboxes", base | {"volumeMounts": [{"name": "a", "path": "/a"}]}, 501, "volumes"),
            ("/sandboxes", base | {"network": {"allowOut": ["192.0.2.0/24"]}}, 400, "CIDR"),
            ("/sandboxes", base | {"metadata": {"hutch.isolation": "gvisor"}}, 400, "runtimeClass"),
            ("/sandboxes", base | {"metadata": {"hutch.isolation": "process"}}, 400, "weaker"),
            ("/sandboxes", {"templateID": "host"}, 404, "have: base"),
        ]:
            got, answer = service.request("POST", path, body)
            assert (got, words in answer["message"]) == (status, True), answer


def test_a_second_release_keeps_a_secret_from_its_pods_and_leaves_no_pool(node, trusted, point_sdk):
    with http_mock(tls=trusted[1], address=ADDRESS) as mock:
        second = release.Release(
            node,
            "second",
            {"base": {"image": GUEST_IMAGE, "pool": 1}},
            replicas=1,
            policy={
                "allow": ["none"],
                "secret": [f"TOKEN={HOST}:{mock.port}"],
                "resolve": [f"{HOST}={ADDRESS}"],
            },
            env=[{"name": "TOKEN", "value": VALUE}, {"name": "SSL_CERT_FILE", "value": "/own/pem"}],
            volumes=[{"name": "own", "configMap": {"name": "roots"}}],
            volumeMounts=[{"name": "own", "mountPath": "/own"}],
        )
        second.kubectl("create", "configmap", "roots", f"--from-file=pem={trusted[0].pem}")
        served = point_sdk(Service(second.install()))
        with Sandbox.create() as sandbox:
            fetch = f'curl -fsS -H "Authorization: Bearer $TOKEN" https://{{}}:{mock.port}/'
            assert output(sandbox, fetch.format(HOST)) == "ok"
            assert attempt(sandbox, fetch.format(ADDRESS)).exit_code
            assert VALUE not in output(sandbox, "env")
            wait_until(lambda: f'"host":"{HOST}"' in served.log, "the audit line is logged")
        assert received(mock) == [f"Bearer {VALUE}"]
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    second.helm("uninstall", second.name)
    wait_until(lambda: not second.get(clustering.KINDS)["items"], "its pods and volumes have gone")

"""Narrowed rules, --learn, and the lethal trifecta: `hutch policy`, --strict and --setup."""

import contextlib
import json

import pytest
from harness import processes_with
from mocks import tcp_mock
from networking import (
    FAR,
    allowed,
    certified,
    greet,
    guest,
    internet,
    mapped,
    request,
    resolver,
    rules,
    targets,
    web,
)

OK = (200, "ok")
READ_ONLY = {"host": "api.test", "methods": ["GET", "HEAD"]}


def test_a_host_is_narrowed_to_methods(hutch):
    tls, env = certified(hutch, "api.test")
    flags = [*rules(hutch, READ_ONLY), *mapped("api.test")]
    with web() as plain, web(tls=tls, port=443) as secure, guest(hutch, *flags, env=env) as inside:
        for url in "http://api.test/a", "https://api.test/a":
            assert inside.curl(url) == OK
            assert inside.curl("--head", url)[0] == 200
            status, body = inside.curl("-dsecret", url)
            assert status == 403 and "allows POST /a" in body
            assert inside.curl("-HX-HTTP-Method-Override: DELETE", url)[0] == 403
    assert [seen.method for seen in plain.requests + secure.requests] == ["GET", "HEAD"] * 2


def test_a_host_is_narrowed_to_paths(caller):
    passing = ["/repos/a/issues", "/repos/a/issues?x=/../y", "/search/", "/search/a/b%20c", "/one"]
    refused = [
        *["/", "/one/", "/ones", "/ONE", "//one", "/search", "/?/one"],
        *["/repos/a/b/issues", "/repos//issues", "/repos/a/issues/1", "/repos/a%2fb/issues"],
        *["/search/../admin", "/search/%2e%2E/admin", "/search/..%2fadmin", "/search/./a"],
        *["/search/%252e%252e/admin", "/search/..;/admin", "/search/..\\admin", "/repos/../issues"],
    ]
    rule = {"host": "api.test", "paths": ["/repos/*/issues", "/search/*", "/one"]}
    with web() as mock, guest(caller, *rules(caller, rule), *mapped("api.test")) as inside:
        for target in passing + refused:
            status, _ = inside.eval(f"ask(connect('api.test', 80), {request(target)!r})")
            assert status == (200 if target in passing else 403), target
    assert targets(mock) == passing


def test_each_request_must_match_one_narrowed_rule_whole(caller):
    flags = rules(
        caller,
        {"host": "api.test", "methods": ["GET"], "paths": ["/read"]},
        {"host": "api.test", "methods": ["PUT"], "paths": ["/write"]},
    )
    broader = ["--allow=*.test", "--allow=public:*", *allowed("api.test", "wide.test")]
    with web() as mock, guest(caller, *flags, *broader) as inside:
        inside.do("sock = connect('api.test', 80)")
        assert inside.eval(f"ask(sock, {request('/read')!r})") == OK
        assert inside.eval(f"ask(sock, {request('/write', method='PUT')!r})") == OK
        assert inside.eval(f"ask(sock, {request('/read', method='PUT')!r})")[0] == 403
        assert inside.curl("api.test/write")[0] == 403
        assert inside.curl("-XPUT", "wide.test/any") == OK
    assert targets(mock) == ["/read", "/write", "/any"]


def test_only_a_narrowed_hosts_tls_is_opened(caller):
    tls, env = certified(caller, "api.test", "wide.test")
    flags = [*rules(caller, READ_ONLY, "wide.test"), *mapped("api.test", "wide.test")]
    with web(tls=tls, port=443), guest(caller, *flags, env=env) as inside:
        opened, spliced = (
            inside.eval(f"str(secure(connect({name!r}, 443), {name!r}).getpeercert()['issuer'])")
            for name in ("api.test", "wide.test")
        )
    assert "mock-authority" in spliced
    assert "commonName" in opened and "mock-authority" not in opened


def test_opening_tls_does_not_hide_a_wrong_certificate(caller):
    tls, env = certified(caller, "right.test")
    flags = [*rules(caller, READ_ONLY | {"host": "*.test"}), *mapped("right.test", "wrong.test")]
    with web(tls=tls, port=443) as mock, guest(caller, *flags, env=env) as inside:
        status, body = inside.curl("https://wrong.test/no")
        assert status == 502 and "could not be verified" in body
        assert inside.curl("https://right.test/yes") == OK
    assert targets(mock) == ["/yes"]


def test_max_sent_counts_over_all_of_a_rules_connections(caller):
    flags = rules(caller, {"host": "*.up.test", "max-sent": "10K"}, "*.test")
    upload = "-d" + "x" * 4000
    with (
        web() as mock,
        guest(caller, *flags, *mapped("a.up.test", "b.up.test", "c.test")) as inside,
    ):
        assert inside.curl(upload, "a.up.test/1") == inside.curl(upload, "b.up.test/2") == OK
        status, body = inside.curl(upload, "a.up.test/3")
        assert status == 403 and "max-sent (10K)" in body
        assert inside.curl(upload, "c.test/4") == OK
    assert targets(mock) == ["/1", "/2", "/4"]
    assert "max-sent" in inside.blocked[0]["reason"]


@pytest.mark.parametrize("size", [1000, 1001])
def test_max_sent_holds_to_the_byte_and_leaves_downloads_alone(caller, size):
    received = []

    def take(sock):
        while data := sock.recv(65536):
            received.append(data)
        sock.sendall(bytes(50_000))

    with tcp_mock(take) as mock:
        flags = rules(caller, {"host": f"db.test:{mock.port}", "max-sent": 1000})
        with guest(caller, *flags, *mapped("db.test")) as inside:
            inside.do(f"sock = connect('db.test', {mock.port}); sock.sendall(bytes({size}))")
            if size == 1000:
                inside.do("sock.shutdown(socket.SHUT_WR)")
            assert inside.eval("drain(sock)") == (bytes(50_000) if size == 1000 else b"<reset>")
    assert len(b"".join(received)) <= 1000
    assert len(inside.blocked) == size - 1000


def test_max_sent_cuts_off_a_body_of_unknown_length(caller):
    flags = [*rules(caller, {"host": "api.test", "max-sent": "10K"}), *mapped("api.test")]
    chunked = "-HTransfer-Encoding: chunked"
    with web() as mock, guest(caller, *flags) as inside:
        assert inside.curl(chunked, "-dx", "api.test/small") == OK
        assert inside.curl(chunked, "-d" + "x" * 20_000, "api.test/large")[0] == 403
    assert targets(mock) == ["/small"]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("https://api.test/v1", "has a path"),
        ("api.test:0", "1 to 65535"),
        ("*", "is not a host"),
        ("a.*.test", "is not a host"),
        ("me@api.test", "is not a host"),
        ("api%2etest", "is not a host"),
        ("0x7f.1", "is not a host"),
        ("bücher.test", "xn--"),
        ("11.0.0.0/33", "is not a host"),
        ("localhost:8000", "--host-port"),
        ("pipy", "did you mean pypi"),
        ({"methods": ["GET"]}, '"host"'),
        ({"host": "api.test", "method": ["GET"]}, "unknown key"),
        ({"host": "api.test", "methods": []}, "at least one"),
        ({"host": "api.test", "methods": ["get"]}, "capitals"),
        ({"host": "api.test", "paths": ["v1/*"]}, "path such as"),
        ({"host": "api.test", "max-sent": "lots"}, "max-sent"),
    ],
    ids=str,
)
def test_a_bad_rule_is_explained(caller, rule, words):
    done = caller.sh("echo ran", *rules(caller, rule))
    assert (done.returncode, done.stdout) == (125, "")
    assert words in done.stderr


def test_there_can_be_1024_rules(caller):
    names = [f"n{number}.test" for number in range(1025)]
    with web(), guest(caller, *rules(caller, *names[:-1]), *mapped(names[-2])) as inside:
        assert inside.get(names[-2]) == OK
    assert "more than 1024 rules" in caller.sh("true", *rules(caller, *names)).stderr


def test_learn_writes_the_smallest_policy(caller):
    learned = caller.folder / "learned.json"
    names = {name: [FAR] for name in ("a.test", "b.test", "idle.test")}
    with internet(80, 8080), resolver(caller, names | {"home.test": ["127.0.0.1"]}):
        uses = [("b.test", 8080), ("a.test", 80), ("a.test", 80), (FAR, 80)]
        with guest(caller, "--learn", learned) as inside:
            assert [inside.get(*use)[0] for use in uses] == [200] * 4
            assert inside.eval("socket.gethostbyname('idle.test')").startswith("198.")
            assert inside.get("home.test")[0] == 403
        hosts = json.loads(learned.read_text())["allow"]
        assert sorted(hosts) == [f"{FAR}:80", "a.test:80", "b.test:8080"]

        with guest(caller, "--policy", learned) as inside:
            assert [inside.get(*use)[0] for use in uses] == [200] * 4
            assert not inside.reaches("idle.test", 80)
            assert not inside.reaches("a.test", 8080)


def test_learning_nothing_gives_a_policy_that_allows_nothing(caller):
    learned = caller.folder / "learned.json"
    assert caller.sh("exit 3", "--learn", learned).returncode == 3
    assert caller("policy", "explain", "api.test", "--policy", learned).returncode == 1


@pytest.mark.parametrize(
    ("flags", "code", "causes"),
    [
        ([], 0, ["the current folder"]),
        (["--allow=pypi"], 1, ["the current folder", "--allow pypi"]),
        (["--allow=pypi", "--allow=none"], 0, []),
        (["--host-port=5432"], 1, ["--host-port 5432"]),
        (["--publish=8000"], 1, ["--publish 8000"]),
        (["--secret=TOKEN=api.test"], 1, ["--secret TOKEN=api.test"]),
        (["--setup=true", "--setup-allow=npm"], 0, ["--setup-allow npm"]),
    ],
    ids=str,
)
def test_policy_check_names_each_leg_and_its_cause(caller, flags, code, causes):
    done = caller("policy", "check", *flags, env={"TOKEN": "canary-value"})
    assert done.returncode == code, done.stderr
    for words in ["private data", "untrusted content", "way out", *causes]:
        assert words.lower() in done.stdout.lower()
    assert "canary-value" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("allow", "code"),
    [
        ([READ_ONLY], 0),
        ([READ_ONLY, "api.test"], 0),
        ([READ_ONLY, "api.test:22"], 1),
        ([READ_ONLY, "other.test"], 1),
        ([READ_ONLY, {"host": "api.test", "paths": ["/upload"]}], 1),
        ([READ_ONLY | {"host": "*.api.test"}], 1),
        ([READ_ONLY | {"methods": ["GET", "POST"]}], 1),
    ],
    ids=str,
)
def test_only_one_named_host_that_is_read_is_no_way_out(caller, allow, code):
    assert caller("policy", "check", *rules(caller, *allow)).returncode == code


@pytest.mark.parametrize(
    ("target", "flags", "code", "words"),
    [
        ("api.test", [], 1, "--allow api.test"),
        ("api.test", ["--allow=api.test"], 0, "api.test"),
        ("api.test:22", ["--allow=api.test"], 1, "--allow api.test:22"),
        ("a.api.test:443", ["--allow=*.api.test"], 0, "*.api.test"),
        ("api.test", ["--allow=*.api.test"], 1, "no rule"),
        ("files.pythonhosted.org", ["--allow=pypi"], 0, "pypi"),
        (f"{FAR}:443", ["--allow=public"], 0, "public"),
        ("127.0.0.1:443", ["--allow=public"], 1, ""),
    ],
    ids=str,
)
def test_policy_explain_says_what_would_happen(caller, target, flags, code, words):
    with resolver(caller, {}) as dns:
        done = caller("policy", "explain", target, *flags)
    assert done.returncode == code, done.stderr
    assert target.partition(":")[0] in done.stdout and words in done.stdout
    assert dns.asked == set()


def test_policy_explain_shows_a_narrowing(caller):
    rule = {"host": "api.test", "methods": ["PATCH"], "paths": ["/v1/*"], "max-sent": "5M"}
    done = caller("policy", "explain", "api.test", *rules(caller, rule))
    assert done.returncode == 0
    assert all(words in done.stdout for words in ("PATCH", "/v1/*", "5M"))


@pytest.mark.parametrize("args", [[], ["judge"], ["explain"], ["explain", "a b"], ["check", "--x"]])
def test_misusing_policy_is_not_taken_for_a_verdict(caller, args):
    done = caller("policy", *args)
    assert done.returncode not in (0, 1) and done.stderr


def skip_if_limits_are_soft(hutch):
    done = hutch.sh("true", "--strict")
    if done.returncode != 0:
        assert "--strict" in done.stderr and "soft" in done.stderr
        pytest.skip("limits are soft here")


def test_strict_refuses_all_three_legs_but_not_two(caller):
    skip_if_limits_are_soft(caller)
    done = caller.sh("echo ran", "--strict", "--allow=api.test")
    assert (done.returncode, done.stdout) == (125, "")
    assert "--allow api.test" in done.stderr and str(caller.project) in done.stderr
    assert caller.sh("echo ran", "--allow=api.test").stdout == "ran\n"
    assert caller.sh("echo ran", "--strict", *rules(caller, READ_ONLY)).stdout == "ran\n"


def test_strict_refuses_soft_limits(hutch):
    done = hutch.sh("echo ran", "--strict", "--memory=1G")
    if hutch.identity.name == "single" or done.returncode != 0:
        assert (done.returncode, done.stdout) == (125, "")
        assert "--strict" in done.stderr and "soft" in done.stderr
    assert hutch.sh("echo ran", "--memory=1G").stdout == "ran\n"


def test_setup_has_the_network_and_the_command_has_the_data(hutch):
    hutch.write(hutch.project / "data.txt", "private\n")
    hutch.write(hutch.project / "wanted.txt", "package")
    setup = f"""
        curl -sS "api.test/$(cat wanted.txt)" > fetched && echo kept > /tmp/note || exit 1
        echo "data: $(cat {hutch.project}/data.txt 2>/dev/null)."
        echo "variable: $PASSED."
        (echo more >> wanted.txt) 2>/dev/null || echo "read-only"
    """
    flags = ["--setup", setup, "--setup-allow=api.test", "--setup-file=wanted.txt"]
    script = "cat ~/fetched /tmp/note data.txt; echo $PASSED; curl -s api.test/late || echo cut off"
    with web() as mock:
        done = hutch.sh(script, *flags, "--env=PASSED=yes", *mapped("api.test"))
    assert done.stdout == "okkept\nprivate\nyes\ncut off\n", done.stderr
    assert done.stderr.splitlines()[:3] == ["data: .", "variable: .", "read-only"]
    assert targets(mock) == ["/package"]
    assert (hutch.project / "wanted.txt").read_text() == "package"


def test_the_two_phases_share_no_rule_port_or_secret(caller):
    with web() as mock, tcp_mock(greet) as service:
        probe = "curl -so/dev/null early.test/{0}-early; curl -so/dev/null late.test/{0}-late; "
        probe += f"curl -s --http0.9 localhost:{service.port}; echo {{0}}:${{{{TOKEN:+set}}}}"
        flags = [*allowed("late.test"), *mapped("early.test"), f"--host-port={service.port}"]
        flags += ["--secret=TOKEN=late.test", "--setup-allow=early.test"]
        done = caller.sh(
            probe.format("main"), *flags, "--setup", probe.format("setup"), env={"TOKEN": "canary"}
        )
    assert targets(mock) == ["/setup-early", "/main-late"]
    assert service.connections == 1
    assert "setup:\n" in done.stderr and done.stdout.endswith("main:set\n")


def test_strict_accepts_fetching_first(caller):
    skip_if_limits_are_soft(caller)
    flags = ["--strict", "--setup=curl -sSo fetched api.test", "--setup-allow=api.test"]
    with web():
        done = caller.sh("cat ~/fetched", *flags, *mapped("api.test"))
    assert (done.returncode, done.stdout) == (0, "ok"), done.stderr


def test_what_setup_left_running_is_gone_before_the_command(caller):
    marker = f"marker-{caller.folder.name}"
    lingering = f"""
import os, socket, sys, time
sock = socket.create_connection(("db.test", int(sys.argv[1])))
assert sock.recv(6) == b"hello\\n"
if os.fork() == 0:
    os.setsid()
    os.execv("/bin/sh", ["sh", "-c", "sleep 60; :", "{marker}"]) if os.fork() else time.sleep(60)
"""
    caller.write(caller.project / "linger.py", lingering)
    peers = []

    def hold(sock):
        peers.append(sock.dup())
        greet(sock)
        sock.recv(1)

    with tcp_mock(hold) as mock:
        flags = [f"--setup=/usr/bin/python3 linger.py {mock.port}", "--setup-file=linger.py"]
        flags += [f"--setup-allow=db.test:{mock.port}", *mapped("db.test")]
        with guest(caller, *flags), peers[0] as peer:
            assert processes_with(marker) == []
            peer.settimeout(20)
            with contextlib.suppress(ConnectionResetError):
                assert peer.recv(1) == b""


def test_a_failed_setup_keeps_the_command_from_running(caller):
    done = caller.sh("echo ran", "--setup=curl -sf other.test", "--setup-allow=api.test")
    assert (done.returncode, done.stdout) == (125, "")
    assert "allow it with --setup-allow other.test" in done.stderr
    assert caller.sh("echo ran; exit 7", "--setup=true").returncode == 7


def test_setup_does_not_take_the_commands_input(caller):
    done = caller.sh("cat", "--setup=cat", input="private")
    assert (done.stdout, done.stderr) == ("private", "")


def test_the_timeout_covers_setup(caller):
    done, report = caller.reported("--timeout=1s", "--setup=sleep 60", "--", "echo", "ran")
    assert (done.returncode, done.stdout, report["stopped_by"]) == (124, "", "timeout")


@pytest.mark.parametrize(
    "flags", [["--setup-allow=pypi"], ["--setup=true", "--setup-file=missing.txt"]], ids=str
)
def test_an_incomplete_setup_is_explained(caller, flags):
    done = caller.sh("echo ran", *flags)
    assert (done.returncode, done.stdout) == (125, "")
    assert "--setup" in done.stderr or "missing.txt" in done.stderr

"""Where a secret goes, where it does not, and what comes back from a host that has one."""

import base64
import gzip
import hashlib
import os
import random
import threading
import time
import urllib.parse
import zlib
from pathlib import Path

import pytest
from conftest import REPOSITORY
from harness import processes_with, wait_until
from injecting import HOST, OTHER_HOST, PYTHON, VALUE, Site, ask, basic, output_of, received
from injecting import site as site
from injecting import trusted as trusted
from mocks import Authority

MIB = 1 << 20
BEARER = '-H "Authorization: Bearer $TOKEN"'
REAL_BEARER = f"Bearer {VALUE}"
FOREIGN = "somebody-elses-0123456789abcdef"
SHOW_PLACEHOLDER = 'echo "$TOKEN"'


def status(arguments):
    """A line of shell that prints the status of a request."""
    return f"curl -sS -o /dev/null -w '%{{http_code}}\\n' {arguments}\n"


def is_sanitized():
    cache = Path(os.environ.get("HUTCH_BUILD", REPOSITORY / "build"), "CMakeCache.txt")
    return cache.exists() and "HUTCH_SANITIZE:BOOL=ON" in cache.read_text()


def begin_chunks(handler, **headers):
    handler.send_response(200)
    for name, value in {"Transfer_Encoding": "chunked", **headers}.items():
        handler.send_header(name.replace("_", "-"), value)
    handler.end_headers()


def send_chunk(handler, data):
    handler.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


# Where the value goes.


def test_a_bearer_token_is_put_in_on_port_443(hutch, trusted):
    site = Site(hutch, *trusted)
    with site.mock(port=443) as mock:
        done = site.sh(f"curl -sS {BEARER} https://{HOST}/v1", "--secret", f"TOKEN={HOST}")
    assert (done.returncode, done.stdout, done.stderr) == (0, "ok", "")
    assert received(mock) == [REAL_BEARER]
    [event] = site.events("injection")
    assert (event["host"], event["port"], event["secret"]) == (HOST, 443, "TOKEN")


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("Authorization", "token {}"),
        ("authorization", "{}"),
        ("X-Api-Key", "{}"),
        ("PRIVATE-TOKEN", "{}"),
        ("X-Auth", 'Key id="{}"'),
        ("X-Client-Secret", "{}"),
        ("X-Password", "{}"),
    ],
)
def test_headers_for_credentials_get_the_value(site, name, form):
    header = form.replace('"', r"\"").format("$TOKEN")
    with site.mock() as mock:
        output_of(site.sh(f'curl -sSf -H "{name}: {header}" {mock.url}', *mock.flags))
    assert received(mock, name) == [form.format(VALUE)]


@pytest.mark.parametrize("form", [("git", "{}"), ("", "{}"), ("{}", ""), ("{}", "x-oauth-basic")])
def test_basic_authentication_gets_the_value(site, form):
    with site.mock() as mock:
        login = ":".join(form).format("$TOKEN")
        output_of(site.sh(f'curl -sSf -u "{login}" {mock.url}', *mock.flags))
    assert received(mock) == [basic(*(part.format(VALUE) for part in form))]


def test_anywhere_else_the_placeholder_is_sent_as_it_is(site):
    with site.mock() as mock:
        script = f"""{SHOW_PLACEHOLDER}
            curl -sSf {BEARER} -A "$TOKEN" -H "X-Amz-Meta-Key: $TOKEN" -d "$TOKEN" \
                "{mock.url}/$TOKEN?q=$TOKEN&key=$TOKEN" """
        placeholder = output_of(site.sh(script, *mock.flags)).split()[0]
    [request] = mock.requests
    assert request.headers["Authorization"] == REAL_BEARER
    assert request.headers["User-Agent"] == request.headers["X-Amz-Meta-Key"] == placeholder
    assert request.target == f"/{placeholder}?q={placeholder}&key={placeholder}"
    assert request.body == placeholder.encode()


def test_a_named_header_alone_gets_the_value(site):
    with site.mock() as mock:
        script = f'{SHOW_PLACEHOLDER}; curl -sSf {BEARER} -H "x-pass: $TOKEN" {mock.url}'
        placeholder = output_of(site.sh(script, *site.policy(mock, header="X-Pass"))).split()[0]
    assert received(mock, "X-Pass") == [VALUE]
    assert received(mock) == [f"Bearer {placeholder}"]


def test_a_named_query_parameter_alone_gets_the_value(site):
    with site.mock() as mock:
        script = f'{SHOW_PLACEHOLDER}; curl -sSf {BEARER} "{mock.url}/map?a=%2f&id=$TOKEN&q=$TOKEN"'
        placeholder = output_of(site.sh(script, *site.policy(mock, query="id"))).split()[0]
    escaped = urllib.parse.quote(VALUE, safe="")
    assert mock.requests[0].target == f"/map?a=%2f&id={escaped}&q={placeholder}"
    assert received(mock) == [f"Bearer {placeholder}"]
    assert [event["path"] for event in site.events("request")] == ["/map"]
    assert escaped not in site.audit.read_text()


def test_each_request_on_a_connection_is_judged_by_itself(site):
    with site.mock() as mock:
        ours = f"-s {BEARER} {mock.url}"
        foreign = f"-s -H 'Authorization: Bearer {FOREIGN}' {mock.url}"
        done = site.sh(
            f"curl {ours} --next -s {mock.url} --next {ours} --next {foreign}", *mock.flags
        )
    assert done.stdout.startswith("okokok")
    assert received(mock) == [REAL_BEARER, None, REAL_BEARER]
    assert mock.connections == 1
    assert [event["allowed"] for event in site.events("request")] == [True, True, True, False]


def test_a_wildcard_covers_subdomains(site):
    with site.mock() as mock:
        script = f"curl -sSf {BEARER} {mock.url} https://{OTHER_HOST}:{mock.port}"
        output_of(site.sh(script, "--secret", f"TOKEN=*.example.test:{mock.port}"))
    assert received(mock) == [REAL_BEARER] * 2


# Sources.

REQUEST_FOR_EACH_LINE = f'while read -r url; do curl -sS {BEARER} "$url"; echo; done'


@pytest.mark.parametrize(
    "source", ["file", "command", "policy env", "policy file", "policy command"]
)
def test_sources(site, source):
    path = site.hutch.write(site.hutch.folder / "token", VALUE + "\n", 0o600)
    kind = source.split()[-1]
    origin = {"env": "ELSEWHERE", "file": str(path), "command": f"cat {path}"}[kind]
    site.env["TOKEN"] = "not-the-one-that-was-named"
    with site.mock() as mock:
        flags = [*mock.flags, f"--secret-{kind}", f"TOKEN={origin}"]
        if source.startswith("policy"):
            flags = site.policy(mock, **{kind: origin})
        output_of(site.sh(f"env; curl -sSf {BEARER} {mock.url}", *flags, env={"ELSEWHERE": VALUE}))
    assert received(mock) == [REAL_BEARER]


@pytest.mark.parametrize(
    "flags",
    [
        ["--secret", f"UNSET={HOST}"],
        ["--secret", f"TOKEN={HOST}", "--secret-file", "TOKEN=/nonexistent"],
        ["--secret", f"TOKEN={HOST}", "--secret-command", "TOKEN=echo value; exit 3"],
        ["--secret", f"TOKEN={HOST}", "--secret-command", "TOKEN=echo one; echo two"],
        ["--secret", f"TOKEN={HOST}", "--secret-command", "TOKEN=printf %020000d 1"],
        ["--secret", f"TOKEN={VALUE}"],
        ["--secret", "TOKEN"],
    ],
    ids=["unset", "no file", "command fails", "two lines", "too long", "value for host", "no host"],
)
def test_nothing_runs_without_a_usable_secret(site, flags):
    done = site.sh("echo ran", *flags)
    assert (done.returncode, done.stdout) == (125, "")
    assert flags[1].partition("=")[0] in done.stderr
    assert output_of(site.sh("echo ran", "--secret", f"TOKEN={HOST}")) == "ran\n"


@pytest.mark.parametrize("source", ["file", "command"])
def test_a_source_is_read_again_and_old_values_stay_redacted(site, source):
    newer = "made-up-and-newer-5d1e77"
    site.hidden.append(newer)
    path = site.hutch.write(site.hutch.folder / "token", VALUE, 0o600)
    origin = {source: str(path) if source == "file" else f"cat {path}"}
    with (
        site.mock(lambda handler, _: handler.reply(body=VALUE)) as mock,
        site.start(REQUEST_FOR_EACH_LINE, *site.policy(mock, refresh="1s", **origin)) as process,
    ):

        def sent():
            assert ask(process, mock.url) == "*" * len(VALUE)
            return received(mock)[-1]

        assert sent() == REAL_BEARER
        site.hutch.write(path.with_suffix(".new"), newer, 0o600).rename(path)
        wait_until(lambda: sent() == f"Bearer {newer}", "the new value is used", 60)


def test_the_last_value_is_kept_when_reading_again_fails(site):
    path = site.hutch.write(site.hutch.folder / "token", VALUE, 0o600)
    with (
        site.mock() as mock,
        site.start(
            REQUEST_FOR_EACH_LINE, *site.policy(mock, file=str(path), refresh="1s")
        ) as process,
    ):
        assert ask(process, mock.url) == "ok"
        path.unlink()
        assert "TOKEN" in process.stderr.readline()
        assert ask(process, mock.url) == "ok"
    assert received(mock) == [REAL_BEARER] * 2


# Who does not get it.


def test_plain_http_gets_the_placeholder(site):
    with site.mock() as secure, site.mock(tls=None) as plain:
        script = f"{SHOW_PLACEHOLDER}; curl -sSf {BEARER} {secure.url} {plain.url}"
        done = site.sh(script, "--secret", f"TOKEN={secure.host},{plain.host}")
    assert received(secure) == [REAL_BEARER]
    assert received(plain) == [f"Bearer {output_of(done).split()[0]}"]


@pytest.mark.parametrize("fault", ["another name", "unknown authority"])
def test_a_wrong_certificate_gets_no_request(site, fault, tmp_path):
    wrong = (
        site.authority.issue(OTHER_HOST)
        if fault == "another name"
        else Authority(tmp_path).issue(HOST)
    )
    with site.mock() as good, site.mock(tls=wrong) as bad:
        script = status(f"-k {BEARER} {good.url}") + status(f"-k {BEARER} {bad.url}")
        done = site.sh(script, "--secret", f"TOKEN={good.host},{bad.host}")
    assert output_of(done).split() == ["200", "502"]
    assert received(good) == [REAL_BEARER]
    assert (bad.connections, bad.requests) == (1, [])


@pytest.mark.parametrize("host", [HOST, OTHER_HOST], ids=["another port", "another host"])
@pytest.mark.parametrize("redirected", [False, True], ids=["directly", "by a redirect"])
def test_another_allowed_server_gets_the_placeholder(site, host, redirected):
    with (
        site.mock(host=host) as other,
        site.mock(lambda handler, _: handler.reply(307, "", {"Location": other.url})) as bound,
    ):
        urls = f"--location-trusted {bound.url}" if redirected else f"{bound.url} {other.url}"
        script = f"{SHOW_PLACEHOLDER}; curl -sSf {BEARER} {urls}"
        done = site.sh(script, *bound.flags, "--allow", other.host)
    assert received(bound) == [REAL_BEARER]
    assert received(other) == [f"Bearer {output_of(done).split()[0]}"]


def test_redirects_are_left_to_the_client(site):
    def redirect(handler, _):
        handler.reply(302, "", {"Location": "/next"})

    with site.mock(redirect) as mock:
        assert output_of(site.sh(status(f"{BEARER} {mock.url}"), *mock.flags)) == "302\n"
    assert received(mock) == [REAL_BEARER]


def test_each_host_gets_only_its_own_secret(site):
    site.env["SECOND"] = second = "made-up-second-90ac41"
    site.hidden.append(second)
    with site.mock() as mock:
        other = f"{OTHER_HOST}:{mock.port}"
        script = status(f"{BEARER} https://{other}")
        script += status(f'-H "Authorization: Bearer $SECOND" https://{other}')
        done = site.sh(script, *mock.flags, "--secret", f"SECOND={other}")
    assert output_of(done).split() == ["403", "200"]
    assert received(mock) == [f"Bearer {second}"]


def test_a_host_header_for_another_server_is_refused(site):
    with site.mock() as mock:
        script = status(f"{BEARER} -H 'Host: {OTHER_HOST}' {mock.url}") + status(
            f"{BEARER} {mock.url}"
        )
        assert output_of(site.sh(script, *mock.flags)).split() == ["403", "200"]
    assert received(mock, "Host") == [mock.host]


def test_the_value_is_nowhere_in_the_sandbox_or_in_any_arguments(hutch, trusted):
    site = Site(hutch, *trusted)
    everything = """
        cat /proc/[0-9]*/{environ,cmdline} 2>/dev/null | base64 -w0
        echo
        find /etc /run /tmp /var/tmp /dev/shm "$HOME" . -type f -size -2048k -print0 2>/dev/null |
            xargs -0 cat 2>/dev/null | base64 -w0
        echo
    """
    with site.mock() as mock:
        script = f"curl -sSf {BEARER} {mock.url}; echo\n{everything}\ncat"
        with site.start(script, *mock.flags) as process:
            assert process.stdout.readline() == "ok\n"
            processes, files = (base64.b64decode(process.stdout.readline()) for _ in range(2))
            assert process.pid in processes_with(f"TOKEN={mock.host}")
            assert processes_with(VALUE) == []
    assert received(mock) == [REAL_BEARER]
    assert b"TOKEN=" in processes
    assert b"BEGIN CERTIFICATE" in files
    assert VALUE.encode() not in processes + files
    assert b"PRIVATE KEY-----" not in processes + files


# Other people's credentials.


@pytest.mark.parametrize(
    ("refused", "allowed"),
    [
        (f"-H 'Authorization: Bearer {FOREIGN}'", BEARER),
        (f"{BEARER} -H 'Authorization: Bearer {FOREIGN}'", BEARER),
        (f'-H "Authorization: Bearer {FOREIGN} $TOKEN"', BEARER),
        (f"-u me:{FOREIGN}", '-u "me:$TOKEN"'),
        (f'-u "$TOKEN:{FOREIGN}"', '-u "$TOKEN:x"'),
        (f"{BEARER} -H 'X-Api-Key: {FOREIGN}'", f"{BEARER} -H 'Idempotency-Key: {FOREIGN}'"),
        (f"-H 'x_api_key: {FOREIGN}'", '-H "x_api_key: $TOKEN"'),
        (f"{BEARER} -b session={FOREIGN}", BEARER),
        (f"-G -d access_token={FOREIGN}", f"-G -d page_token={FOREIGN}"),
        (f"-G -d 'a=1&%6bey={FOREIGN}'", f"-G -d 'a=1&keyword={FOREIGN}'"),
        (f"-G -d 'a=1;api_key={FOREIGN}'", "-G -d 'a=1;api_key='"),
    ],
)
def test_a_foreign_credential_is_refused(site, refused, allowed):
    with site.mock() as mock:
        script = f"curl -sSi {refused} {mock.url}/refused; curl -sSf {allowed} {mock.url}/allowed"
        done = site.sh(script, *mock.flags)
    assert output_of(done).startswith("HTTP/1.1 403")
    assert "placeholder" in done.stdout
    assert [request.target.partition("?")[0] for request in mock.requests] == ["/allowed"]
    assert [entry["host"] for entry in site.blocked()] == [HOST]
    assert FOREIGN not in done.stderr + site.audit.read_text() + site.report.read_text()


def test_a_host_without_a_secret_takes_any_credential_and_may_set_cookies(site):
    def set_cookie(handler, _):
        handler.reply(headers={"Set-Cookie": "session=1"})

    with site.mock(set_cookie) as bound, site.mock(set_cookie, OTHER_HOST) as free:
        script = f"curl -sSfi {bound.url}; echo @; curl -sSfi -b a=b -u me:{FOREIGN} {free.url}"
        heads = output_of(site.sh(script, *bound.flags, "--allow", free.host)).split("@")
    assert ["Set-Cookie" in head for head in heads] == [False, True]
    assert (received(free), received(free, "Cookie")) == ([basic("me", FOREIGN)], ["a=b"])


@pytest.mark.parametrize("method", ["TRACE", "TRACK"])
def test_methods_that_echo_are_refused(site, method):
    with site.mock() as mock:
        script = "".join(status(f"-X {name} {BEARER} {mock.url}") for name in (method, "OPTIONS"))
        assert output_of(site.sh(script, *mock.flags)).split() == ["403", "200"]
    assert [request.method for request in mock.requests] == ["OPTIONS"]


# Redaction.

STARS = "*" * len(VALUE)


def fetched(site, handler, options=""):
    with site.mock(handler) as mock:
        done = site.sh(f"curl -sSf {options} {BEARER} {mock.url}", *mock.flags)
    assert received(mock) == [REAL_BEARER]
    assert received(mock, "Accept-Encoding") == ["identity"]
    return output_of(done)


@pytest.mark.parametrize(
    "form",
    [VALUE, urllib.parse.quote(VALUE, safe=""), VALUE.replace("/", r"\/")],
    ids=["raw", "URL", "JSON"],
)
def test_an_echo_is_redacted(site, form):
    text = fetched(site, lambda handler, _: handler.reply(body=f"<{form}{form}> {form}"))
    assert text == "<{0}{0}> {0}".format("*" * len(form))


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_base64_is_redacted_at_every_offset(site, encode):
    lines = [encode(f"before{'.' * shift}{VALUE}, and after".encode()) for shift in range(3)]
    text = fetched(site, lambda handler, _: handler.reply(body=b"\n".join(lines)))
    for sent, got in zip(lines, text.encode().split(), strict=True):
        assert (len(got), got[:8], got[-8:]) == (len(sent), sent[:8], sent[-8:])
        assert got.count(b"*") >= len(VALUE) * 4 // 3 - 1


def test_an_echo_of_basic_authentication_is_redacted(site):
    with site.mock(lambda handler, got: handler.reply(body=got.headers["Authorization"])) as mock:
        text = output_of(site.sh(f'curl -sSf -u "git:$TOKEN" {mock.url}', *mock.flags))
    assert received(mock) == [basic("git", VALUE)]
    assert text.startswith("Basic Z2l0")
    assert text.count("*") >= len(VALUE)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("gzip", lambda data: gzip.compress(data[:-20]) + gzip.compress(data[-20:])),
        ("deflate", zlib.compress),
    ],
    ids=["gzip", "two gzip members", "deflate"],
)
def test_a_compressed_echo_is_redacted(site, encoding, compress):
    padding = "." * (MIB - 10)
    body = compress(f"{padding}{VALUE}>".encode())

    def answer(handler, _):
        handler.reply(body=body, headers={"Content-Encoding": encoding})

    text = fetched(site, answer, "--compressed")
    assert (len(text), text.lstrip(".")) == (len(padding + STARS) + 1, f"{STARS}>")


@pytest.mark.parametrize("ending", ["by length", "by closing"])
def test_a_compressed_body_that_is_cut_short_does_not_pass_for_whole(site, ending):
    body = gzip.compress(random.Random(0).randbytes(100_000))

    def answer(handler, request):
        sent = body if request.target == "/whole" else body[:50_000]
        if ending == "by length":
            return handler.reply(body=sent, headers={"Content-Encoding": "gzip"})
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + sent)
        return handler.connection.unwrap()

    with site.mock(answer) as mock:
        script = f"""for path in whole half; do
            curl -sSf --compressed -o /dev/null {mock.url}/$path && echo passed || echo failed
        done"""
        assert output_of(site.sh(script, *mock.flags)).split() == ["passed", "failed"]


def test_an_encoding_that_cannot_be_searched_gets_a_502(site):
    def answer(handler, request):
        handler.reply(headers={"Content-Encoding": request.target[1:]})

    with site.mock(answer) as mock:
        script = "".join(status(f"{mock.url}/{name}") for name in ("br", "gzip,gzip", "identity"))
        assert output_of(site.sh(script, *mock.flags)).split() == ["502", "502", "200"]


def test_an_echo_split_across_chunks_is_redacted(site):
    def answer(handler, _):
        begin_chunks(handler)
        for byte in f"<{VALUE[:9]}{VALUE}>{VALUE[:9]}".encode():
            send_chunk(handler, bytes([byte]))
            time.sleep(0.005)  # so that they tend to be read one by one
        send_chunk(handler, b"")

    assert fetched(site, answer) == f"<{VALUE[:9]}{STARS}>{VALUE[:9]}"


def test_an_echo_in_the_head_or_a_trailer_is_redacted(site):
    def answer(handler, _):
        head = f"HTTP/1.1 103 Early Hints\r\nLink: {VALUE}\r\n\r\n"
        head += f"HTTP/1.1 200 {VALUE}\r\nX-Echo: {VALUE}\r\nTransfer-Encoding: chunked\r\n\r\n"
        handler.wfile.write(f"{head}2\r\nok\r\n0\r\nX-Late: {VALUE}\r\n\r\n".encode())

    lines = fetched(site, answer, "-i").splitlines()
    assert {f"Link: {STARS}", f"HTTP/1.1 200 {STARS}", f"X-Echo: {STARS}"} <= set(lines)


# What must pass unharmed.


def test_server_sent_events_arrive_one_by_one(site):
    seen = threading.Semaphore(0)

    def answer(handler, _):
        begin_chunks(handler, Content_Type="text/event-stream")
        for number in range(3):
            send_chunk(handler, b"data: %d\n\n" % number)
            seen.acquire(timeout=300)
        send_chunk(handler, b"")

    with (
        site.mock(answer) as mock,
        site.start(f"curl -sSfN {BEARER} {mock.url}", *mock.flags) as process,
    ):
        for number in range(3):
            assert process.stdout.readline() + process.stdout.readline() == f"data: {number}\n\n"
            seen.release()
    assert received(mock) == [REAL_BEARER]


WEBSOCKET_CLIENT = r"""
import base64, http.client, os, socket, ssl, sys
host, port = sys.argv[1].split(":")
link = ssl.create_default_context().wrap_socket(
    socket.create_connection((host, int(port))), server_hostname=host)
link.sendall((
    f"GET /live HTTP/1.1\r\nHost: {sys.argv[1]}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n"
    f"Sec-WebSocket-Version: 13\r\nAuthorization: Bearer {os.environ['TOKEN']}\r\n\r\n").encode())
reader = link.makefile("rb")
assert reader.readline().split()[1] == b"101"
assert http.client.parse_headers(reader)["Sec-WebSocket-Accept"]
for line in sys.stdin:
    text, mask = line.strip().encode(), os.urandom(4)
    masked = bytes(byte ^ mask[at % 4] for at, byte in enumerate(text))
    link.sendall(bytes([0x81, 0x80 | len(text)]) + mask + masked)
    print(reader.read(reader.read(2)[1]).decode(), flush=True)
"""


def websocket_echo(handler, request):
    """Echoes short frames, and answers "who" with the credential."""
    key = request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    handler.send_response(101)
    handler.send_header("Upgrade", "websocket")
    handler.send_header("Connection", "Upgrade")
    handler.send_header(
        "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
    )
    handler.end_headers()
    while head := handler.rfile.read(6):
        masked = handler.rfile.read(head[1] & 0x7F)
        text = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(masked))
        text = request.headers["Authorization"].encode() if text == b"who" else text
        handler.wfile.write(bytes([0x81, len(text)]) + text)


@pytest.mark.parametrize(
    "pause",
    [
        0,
        pytest.param(
            180,
            marks=[pytest.mark.slow, pytest.mark.skipif(is_sanitized(), reason="once is enough")],
        ),
    ],
)
def test_a_websocket_stays_open(site, pause):
    site.hutch.write(site.hutch.project / "client.py", WEBSOCKET_CLIENT)
    with (
        site.mock(websocket_echo) as mock,
        site.start(f"{PYTHON} client.py {mock.host}", *mock.flags, timeout=pause + 120) as process,
    ):
        assert ask(process, "first") == "first"
        time.sleep(pause)
        assert ask(process, "second") == "second"
        assert ask(process, "who") == f"Bearer {STARS}"
        # What might be the start of the value must not be held back.
        assert ask(process, VALUE[:4]) == VALUE[:4]
    assert received(mock) == [REAL_BEARER]


def test_urls_arrive_unchanged(site):
    targets = [
        "/@scope%2fname",
        "/a%2Fb%20c/%7e~/%E2%82%ac",
        "//double//slash/",
        "/a/../b/./c",
        "/matrix;a=1,2:3",
        "/empty?",
        "/q?b=2&a=1&a=&flag&&c=x+y%20z;d=%26&",
        "/q?url=https://example.test/?x=[1]",
        "/long?q=" + "x" * 6000,
    ]
    with site.mock() as mock:
        argv = ["curl", "-sSfg", "--path-as-is", *(mock.url + target for target in targets)]
        output_of(site.run(argv, *mock.flags))
    assert [request.target for request in mock.requests] == targets


@pytest.mark.parametrize("chunked", [False, True], ids=["by length", "chunked"])
def test_large_bodies_arrive_intact(site, chunked):
    data = random.Random(0).randbytes(24 * MIB + 1)
    (site.hutch.project / "data").write_bytes(data)

    def echo(handler, request):
        if not chunked:
            return handler.reply(body=request.body)
        begin_chunks(handler)
        for at in range(0, len(request.body), 100_003):
            send_chunk(handler, request.body[at : at + 100_003])
        return send_chunk(handler, b"")

    with site.mock(echo) as mock:
        source = "- <data" if chunked else "data"
        done = site.sh(f"curl -sSf {BEARER} {mock.url}/up -T {source} | sha256sum", *mock.flags)
    digest = hashlib.sha256(data).hexdigest()
    assert output_of(done).split()[0] == digest
    assert [hashlib.sha256(request.body).hexdigest() for request in mock.requests] == [digest]
    assert received(mock) == [REAL_BEARER]
    assert received(mock, "Transfer-Encoding") == ["chunked" if chunked else None]


def test_responses_without_a_body_keep_the_connection_in_step(site):
    def answer(handler, request):
        code = int(request.target[1:])
        handler.reply(code, "body" if code == 200 else "")

    with site.mock(answer) as mock:
        steps = [f"-I {mock.url}/200", *(f"{mock.url}/{code}" for code in (204, 304, 200))]
        each = "-sS -o /dev/null -w '%{http_code}:%{size_download} '"
        done = site.sh("curl " + " --next ".join(f"{each} {step}" for step in steps), *mock.flags)
    assert output_of(done).split() == ["200:0", "204:0", "304:0", "200:4"]
    assert mock.connections == 1


# The unsafe way.


@pytest.mark.parametrize(
    ("name", "value", "warns"),
    [
        ("SERVICE_API_KEY", "made-up-0123456789", True),
        ("ANYTHING", "ghp_madeUp0123456789", True),
        ("DATABASE_URL", "postgres://app:made-up@db.example.test/shop", True),
        ("DATABASE_URL", "postgres://app@db.example.test/shop", False),
        ("KEYBOARD_LAYOUT", "us-international", False),
        ("SSH_KEY", "/home/me/.ssh/id_ed25519", False),
    ],
)
def test_a_credential_passed_with_env_works_and_warns(caller, name, value, warns):
    done = caller("run", "--env", name, "--", "printenv", name, env={name: value})
    assert output_of(done) == value + "\n"
    assert value not in done.stderr
    if warns:
        assert name in done.stderr
        assert "--secret" in done.stderr
    else:
        assert done.stderr == ""

"""What comes back from a host that has a secret: redacted, and otherwise unharmed."""

import base64
import gzip
import hashlib
import random
import threading
import time
import urllib.parse
import zlib

import pytest
from injecting import (
    BEARER,
    MIB,
    REAL_BEARER,
    STARS,
    VALUE,
    basic,
    output_of,
    received,
    status,
)
from injecting import site as site
from injecting import trusted as trusted


def begin_chunks(handler, **headers):
    handler.send_response(200)
    for name, value in {"Transfer_Encoding": "chunked", **headers}.items():
        handler.send_header(name.replace("_", "-"), value)
    handler.end_headers()


def send_chunk(handler, data):
    handler.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


# Redaction.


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

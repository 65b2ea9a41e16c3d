"""files.write, files.read and signed URLs."""

import contextlib
import gzip
import hashlib
import io
import os
import resource
import socket
import urllib.parse
from pathlib import Path

import e2b
import pytest
import serving
from e2b import Sandbox
from harness import wait_until
from levels import at_every_level, needs_attributes, on_one_host, process_only
from serving import MIB, Wire, access, as_caller, encode_request, output

sandbox = serving.sandbox

BINARY = {"Content-Type": "application/octet-stream"}
GZIP = {"Content-Encoding": "gzip"}
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
ODD_NAMES = [
    "with space",
    "naïve-文件-🙂",
    'a"quote',
    "it's",
    "a;b=c&d+e#f?",
    "100%",
    "%41",
    "back\\slash",
    "new\nline",
    "-rf",
    "$(touch x)",
    "n" * 255,
]


def digest(data):
    return hashlib.sha256(data).hexdigest()


def names_in_home(sandbox):
    return sorted(sandbox.commands.run("printf '%s\\0' *").stdout.split("\0")[:-1])


@as_caller
@pytest.mark.parametrize("raw", [False, True], ids=["form", "raw"])
@pytest.mark.parametrize("size", [0, 1, 20_000, 65_537, 30 * MIB])
def test_bytes_arrive_and_return_unchanged(sandbox, size, raw):
    data = os.urandom(size)
    sandbox.files.write("blob", data, use_octet_stream=raw)
    assert output(sandbox, "sha256sum < blob").split()[0] == digest(data)
    assert digest(sandbox.files.read("blob", format="bytes")) == digest(data)


@as_caller
def test_text_that_looks_like_a_form_is_only_text(sandbox):
    text = 'é\r\n--\r\n--x--\r\nContent-Disposition: form-data; name="file"\r\n\r\n\0\r\n'
    sandbox.files.write("text", text)
    assert sandbox.files.read("text") == text


@as_caller
@at_every_level
def test_streams_go_both_ways(sandbox):
    data = os.urandom(3 * MIB)
    sandbox.files.write("from-file", io.BytesIO(data))
    sandbox.files.write("from-pieces", (data[at : at + 9973] for at in range(0, len(data), 9973)))
    for name in "from-file", "from-pieces":
        assert digest(b"".join(sandbox.files.read(name, format="stream"))) == digest(data)


@as_caller
@at_every_level
def test_several_files_go_in_one_call(sandbox):
    files = {f"/tmp/many/{size}/file": os.urandom(size) for size in (0, 5, MIB, 70_000, 1)}
    written = sandbox.files.write_files([{"path": p, "data": data} for p, data in files.items()])
    assert [info.path for info in written] == list(files)
    assert {path: sandbox.files.read(path, format="bytes") for path in files} == files


@as_caller
def test_odd_names_survive_in_a_query(sandbox):
    for name in ODD_NAMES:
        assert sandbox.files.write(name, name).name == name
        assert sandbox.files.read(name) == name
    assert names_in_home(sandbox) == sorted(ODD_NAMES)


@as_caller
@at_every_level
def test_odd_names_survive_in_a_form(sandbox):
    sandbox.files.write_files([{"path": name, "data": name} for name in ODD_NAMES])
    assert names_in_home(sandbox) == sorted(ODD_NAMES)


@as_caller
@pytest.mark.parametrize(
    ("given", "path"),
    [("a", "/home/user/a"), ("~/a/b", "/home/user/a/b"), ("/code/../tmp/./a", "/tmp/a")],
)
def test_a_path_is_found_from_the_home(sandbox, given, path):
    assert sandbox.files.write(given, "found").path == path
    assert output(sandbox, f"cat {path}") == "found"


@as_caller
@at_every_level
def test_writing_again_replaces_the_contents_and_keeps_the_mode(sandbox):
    sandbox.files.write("script", "a long first version")
    sandbox.commands.run("chmod 755 script")
    sandbox.files.write("script", "echo new")
    assert output(sandbox, "./script; cat script") == "new\necho new"


@on_one_host
def test_a_file_and_its_new_parents_belong_to_the_user_named(server, sandbox):
    root = "root" if server.hutch.identity.has_range else "user"
    sandbox.files.write("/srv/theirs/file", "")
    assert sandbox.files.write("file", "", user="root").path == "/root/file"
    owners = output(sandbox, "stat -c %U:%a /srv/theirs /srv/theirs/file /root/file", user="root")
    assert owners.split() == ["user:755", "user:644", f"{root}:644"]
    with pytest.raises(e2b.AuthenticationException, match="no user 'stranger'"):
        sandbox.files.write("file", "", user="stranger")


@as_caller
@pytest.mark.parametrize(
    ("path", "error", "cause"),
    [
        ("absent", e2b.FileNotFoundException, "/home/user/absent: No such file"),
        ("/tmp", e2b.InvalidArgumentException, "Is a directory"),
        ("/dev/zero", e2b.InvalidArgumentException, "not a regular file"),
        ("n" * 256, e2b.InvalidArgumentException, "too long"),
    ],
    ids=["absent", "folder", "device", "long"],
)
def test_a_failed_read_names_its_cause(sandbox, path, error, cause):
    with pytest.raises(error, match=cause):
        sandbox.files.read(path)
    assert sandbox.files.read("/etc/hostname") == "hutch\n"


@as_caller
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/tmp", "Is a directory"),
        ("/etc/hostname/below", "Not a directory"),
        ("/.hutch/test-file", "Read-only file system"),
        ("/dev/null", "not a regular file"),
    ],
)
@at_every_level
def test_a_failed_write_names_its_cause_even_while_the_client_is_sending(sandbox, path, cause):
    with pytest.raises(e2b.SandboxException, match=cause):
        sandbox.files.write(path, bytes(8 * MIB))
    assert sandbox.files.write("fine", "").name == "fine"


def fetch(server, method, target, headers=None, body=b""):
    """The status, headers and body, from a client with no credential but those given."""
    with Wire(server) as wire:
        wire.send(encode_request(method, target, {"Connection": "close"} | (headers or {}), body))
        status, head = wire.head()
        chunked = head["Transfer-Encoding"] == "chunked"
        return status, head, b"".join(wire.chunks()) if chunked else wire.reader.read()


def form(files):
    head = '--b\r\nContent-Disposition: form-data; name="file"; filename="{}"\r\n\r\n'
    parts = (head.format(name).encode() + data + b"\r\n" for name, data in files)
    return b"".join(parts) + b"--b--\r\n"


def target_of(url):
    return "/files?" + urllib.parse.urlsplit(url).query


@pytest.fixture
def cramped(caller, point_sdk):
    with caller.serve("--disk=16M") as server:
        point_sdk(server)
        with Sandbox.create() as created:
            yield server, created


@as_caller
def test_gzip_uploads_are_stored_unpacked(server, sandbox):
    data = os.urandom(MIB) + bytes(5 * MIB)
    sandbox.files.write("raw", data, gzip=True)
    assert sandbox.files.read("raw", format="bytes", gzip=True) == data
    body = form([("one", data), ("two", b"2")])
    members = gzip.compress(body[:70_000], 1) + gzip.compress(body[70_000:], 1)
    assert fetch(server, "POST", "/files", access(server, sandbox) | FORM | GZIP, members)[0] == 200
    assert output(sandbox, "cmp raw one && cat two") == "2"


@as_caller
def test_an_upload_that_is_not_whole_is_refused_and_leaves_no_file(server, sandbox):
    whole, headers = gzip.compress(b"contents"), access(server, sandbox) | BINARY
    for encoding, body, cause in [
        ("gzip", whole[:-3], b"cut short"),
        ("gzip", whole[:-8] + bytes(8), b"not valid gzip"),
        ("gzip", b"plain text", b"not valid gzip"),
        ("gzip", b"", b"cut short"),
        ("br", whole, b"must be gzip"),
    ]:
        sent = headers | {"Content-Encoding": encoding}
        status, _, answer = fetch(server, "POST", "/files?path=a", sent, body)
        assert (status, cause in answer) == (400, True), answer
        assert not sandbox.files.exists("a")
    assert fetch(server, "POST", "/files?path=a", headers | GZIP, whole)[0] == 200
    assert sandbox.files.read("a") == "contents"


@as_caller
def test_large_bodies_keep_to_their_lengths_on_a_shared_connection(server, sandbox):
    """They bypass the channel, and more of them than may do so at once are left stalled."""
    data, headers = os.urandom(3 * MIB + 1), access(server, sandbox) | BINARY
    cut_short = headers | {"Content-Length": len(data)}
    with contextlib.ExitStack() as stack:
        for number in range(20):
            if number in (0, 19):
                wire = stack.enter_context(Wire(server))
                wire.send(
                    encode_request("POST", "/files?path=whole", headers, data)
                    + encode_request("GET", "/files?path=whole", headers | {"Range": "bytes=5-"})
                    + encode_request("POST", "/files?path=/proc/none", headers, b"")
                )
                assert wire.response()[0] == 200
                assert wire.response() == (206, data[5:])
                assert wire.response()[0] >= 400
            stalled = stack.enter_context(Wire(server))
            stalled.send(encode_request("POST", f"/files?path=cut{number}", cut_short, data[:-1]))
        wait_until(lambda: len(names_in_home(sandbox)) == 21, "all have begun")
    wait_until(lambda: names_in_home(sandbox) == ["whole"], "those cut short are removed")


@process_only("it watches the agent in the host's /proc")
def test_an_agent_out_of_descriptors_fails_a_download_and_lives(caller, point_sdk):
    with caller.serve() as server, contextlib.ExitStack() as stack:
        point_sdk(server)
        sandbox = stack.enter_context(Sandbox.create())
        headers = access(server, sandbox) | BINARY
        sandbox.files.write("note", "kept")
        agent = next(p for p, a in serving.descendants(server.process.pid).items() if "listen" in a)
        stat = Path(f"/proc/{agent}/stat")
        wait_until(lambda: stat.read_text().split()[2] == "S", "the agent is idle")
        held = {int(name) for name in os.listdir(f"/proc/{agent}/fd")}
        first_free = min(set(range(64)) - held)
        before = resource.prlimit(agent, resource.RLIMIT_NOFILE)
        resource.prlimit(agent, resource.RLIMIT_NOFILE, (first_free, before[1]))
        assert fetch(server, "GET", "/files?path=note", headers)[0] >= 400
        resource.prlimit(agent, resource.RLIMIT_NOFILE, before)
        assert sandbox.files.read("note") == "kept"


@as_caller
def test_an_upload_that_fails_late_does_not_take_its_retry_with_it(server, sandbox):
    headers = access(server, sandbox) | BINARY | {"Content-Length": 9}
    with Wire(server) as retried, Wire(server) as given_up:
        for wire, name in (retried, "retried"), (given_up, "given-up"):
            wire.send(encode_request("POST", f"/files?path={name}", headers, b"old"))
        wait_until(lambda: output(sandbox, "cat retried given-up; true") == "oldold", "both began")
        sandbox.files.write("retried", "new")
        retried.socket.shutdown(socket.SHUT_WR)
        assert retried.reader.read() == b""
    wait_until(lambda: not sandbox.files.exists("given-up"), "the other is removed")
    assert sandbox.files.read("retried") == "new"


@as_caller
def test_a_file_system_that_is_full_is_reported_as_such(server):
    with Sandbox.create(metadata={"hutch.memory": "64M"}) as small:
        with pytest.raises(e2b.NotEnoughSpaceException, match="No space left"):
            small.files.write("/dev/shm/large", bytes(33 * MIB))
        assert small.files.write("/dev/shm/fits", bytes(8 * MIB)).name == "fits"


def test_more_than_the_disk_allows_is_an_error_and_costs_no_room(cramped):
    server, sandbox = cramped
    for options in {}, {"gzip": True}, {"use_octet_stream": True}:
        with pytest.raises(e2b.NotEnoughSpaceException, match=r"disk limit \(16M\)"):
            sandbox.files.write("large", bytes(17 * MIB), **options)
        assert not sandbox.files.exists("large")
        assert sandbox.files.write("fits", bytes(2 * MIB), **options).name == "fits"
    headers = access(server, sandbox) | FORM | GZIP
    for times, status in (15, 200), (17, 507):
        bomb = gzip.compress(form([("same", bytes(MIB))] * times), 1)
        assert fetch(server, "POST", "/files", headers, bomb)[0] == status


def test_uploads_stop_at_a_full_disk_and_a_removal_cures_it(cramped):
    _, sandbox = cramped
    sandbox.files.write("first", bytes(10 * MIB))

    def is_refused(name, size):
        try:
            sandbox.files.write(name, bytes(size))
        except e2b.NotEnoughSpaceException:
            return True
        return False

    if not is_refused("second", 12 * MIB):
        wait_until(lambda: is_refused("third", 1), "the disk is found full")
    sandbox.files.remove("first")
    assert not is_refused("third", 1)


@pytest.mark.slow
@process_only("it watches the agent in the host's /proc")
@pytest.mark.both_builds
def test_a_gibibyte_moves_both_ways_with_flat_memory(caller, point_sdk):
    block = os.urandom(MIB)

    def piece(number):
        return number.to_bytes(4, "big") + block[4:]

    with caller.serve() as server:
        point_sdk(server)
        with Sandbox.create(metadata={"hutch.memory": "256M"}) as sandbox, Wire(server) as wire:
            agents = [
                p for p, a in serving.descendants(server.process.pid).items() if "listen" in a
            ]

            def peak():
                peaks = (serving.status_of(pid)["VmHWM"] for pid in (server.process.pid, *agents))
                return sum(int(text.split()[0]) * 1024 for text in peaks)

            before, headers = peak(), access(server, sandbox)
            sized = headers | BINARY | {"Content-Length": 1024 * MIB}
            wire.send(encode_request("POST", "/files?path=large", sized))
            for number in range(1024):
                wire.send(piece(number))
            assert wire.response()[0] == 200
            wire.send(encode_request("GET", "/files?path=large", headers))
            status, head = wire.head()
            assert (status, int(head["Content-Length"])) == (200, 1024 * MIB)
            assert all(wire.reader.read(MIB) == piece(number) for number in range(1024))
            # ASan holds freed memory back, up to 256M in each process.
            sanitized = "libasan" in Path(f"/proc/{server.process.pid}/maps").read_text()
            assert peak() - before < (900 if sanitized else 32) * MIB


@needs_attributes
def test_metadata_is_kept_as_attributes_and_replaced_by_each_upload(sandbox):
    written = sandbox.files.write("a", "x", metadata={"Author": "me: 100%", "empty": ""})
    assert written.metadata == {"author": "me: 100%", "empty": ""}
    script = "import os; print(os.getxattr('a', 'user.e2b.author').decode());"
    script += "os.setxattr('a', 'user.e2b.own', b'1'); os.setxattr('a', 'user.other', b'2')"
    assert output(sandbox, f'python3 -c "{script}"') == "me: 100%"
    assert sandbox.files.rename("a", "b").metadata == written.metadata | {"own": "1"}
    sandbox.files.write("b", "y", metadata={"overlay.opaque": "y"})
    assert [entry.metadata for entry in sandbox.files.list(".") if entry.name == "b"] == [
        {"overlay.opaque": "y"}
    ]
    sandbox.files.write("b", "z")
    assert sandbox.files.get_info("b").metadata is None


@as_caller
@needs_attributes
def test_metadata_has_limits(server, sandbox):
    for key, text, status in [
        ("k" * 246, "v", 200),
        ("k" * 247, "v", 400),
        ("k", "v" * 2000, 200),
        ("k", "v" * 4087, 400),
        ("k", "é", 400),
    ]:
        headers = access(server, sandbox) | BINARY | {f"X-Metadata-{key}": text}
        assert fetch(server, "POST", "/files?path=a", headers)[0] == status


@as_caller
@at_every_level
def test_a_download_has_a_length_and_takes_a_range(server, sandbox):
    sandbox.files.write("digits", "0123456789")
    for asked, status, given, body in [
        (None, 200, None, b"0123456789"),
        ("bytes=2-4", 206, "bytes 2-4/10", b"234"),
        ("bytes=7-", 206, "bytes 7-9/10", b"789"),
        ("bytes=8-99", 206, "bytes 8-9/10", b"89"),
        ("bytes=-2", 206, "bytes 8-9/10", b"89"),
        ("bytes=-99", 206, "bytes 0-9/10", b"0123456789"),
        ("bytes=0-1,4-5", 200, None, b"0123456789"),
        ("bytes=10-", 416, "bytes */10", None),
        ("bytes=-0", 416, "bytes */10", None),
    ]:
        headers = access(server, sandbox) | {"Range": asked}
        got, head, data = fetch(server, "GET", "/files?path=digits", headers)
        assert (got, head["Content-Range"], int(head["Content-Length"])) == (
            status,
            given,
            len(data),
        )
        assert body in (None, data)
    status, head, data = fetch(server, "HEAD", "/files?path=digits", access(server, sandbox))
    assert (status, head["Content-Length"], data) == (200, "10", b"")
    assert "MemTotal" in sandbox.files.read("/proc/meminfo")


@as_caller
@pytest.mark.parametrize(("size", "is_whole"), [("+64M", True), ("1M", False)])
def test_a_download_ends_whatever_happens_to_the_file(server, sandbox, size, is_whole):
    sandbox.commands.run("truncate -s 48M log")
    with Wire(server) as wire:
        headers = access(server, sandbox) | {"Connection": "close"}
        wire.send(encode_request("GET", "/files?path=log", headers))
        assert int(wire.head()[1]["Content-Length"]) == 48 * MIB
        sandbox.commands.run(f"truncate -s {size} log")
        assert (len(wire.reader.read()) == 48 * MIB) == is_whole


@as_caller
def test_a_guests_page_is_served_only_as_a_file_to_save(server, sandbox):
    name = 'a"\r\nX-Planted: 1.html'
    sandbox.files.write(name, "<script>1</script>")
    status, head, _ = fetch(server, "GET", target_of(sandbox.download_url(name)))
    assert (status, head["Content-Type"]) == (200, "application/octet-stream")
    assert head["X-Content-Type-Options"] == "nosniff"
    assert head["Content-Security-Policy"].startswith("sandbox")
    assert head.get_content_disposition() == "attachment"
    assert "X-Planted" not in head


@as_caller
@at_every_level
def test_a_signed_url_opens_one_path_of_one_sandbox_in_one_direction(server, sandbox):
    with Sandbox.create() as other:
        other.files.write("a b+c", "the other's")
        upload = target_of(sandbox.upload_url("a b+c", use_signature_expiration=600))
        download = target_of(sandbox.download_url("a b+c"))
        theirs = target_of(other.download_url("a b+c"))
        assert fetch(server, "POST", upload, FORM, form([("elsewhere", b"mine")]))[0] == 200
        assert fetch(server, "GET", download)[::2] == (200, b"mine")
        assert fetch(server, "GET", theirs)[::2] == (200, b"the other's")
        named = {"E2b-Sandbox-Id": sandbox.sandbox_id}
        assert fetch(server, "GET", download, named)[0] == 200
        assert fetch(server, "GET", theirs, named)[0] == 401
    assert serving.once_heard(lambda: fetch(server, "GET", theirs))[0] == 401
    for method, target in [
        ("GET", upload),
        ("POST", download),
        ("GET", download.replace("path=", "path=x")),
        ("GET", download + "&username=root"),
        ("GET", download + "&signature_expiration=99999999999"),
        ("POST", upload.replace("expiration=", "expiration=1")),
        ("GET", "/files?path=/etc/hostname"),
        ("GET", "/files?path=/etc/hostname&signature=v1_"),
    ]:
        assert fetch(server, method, target, BINARY)[0] == 401, target
    padded = upload.replace("expiration=", "expiration=" + "0" * 20)
    assert b"malformed" in fetch(server, "POST", padded, BINARY)[2]
    expired = target_of(sandbox.download_url("a b+c", use_signature_expiration=-10))
    assert server.request("GET", expired) == (
        401,
        {"code": 401, "message": "signature is already expired"},
    )


def test_the_agents_own_memory_and_descriptors_are_out_of_reach(sandbox):
    sandbox.files.write("open", "held by the agent")
    sandbox.files.watch_dir(".")
    sandbox.commands.run("ln -s /proc/self/fd fds; ln -s /proc/1/maps maps")
    for path in "/proc/1/mem", "/proc/self/maps", "/proc/thread-self/maps", "maps", "fds/4":
        with pytest.raises(e2b.SandboxException, match="Permission denied"):
            sandbox.files.read(path)
    for call in sandbox.files.list, sandbox.files.watch_dir:
        with pytest.raises(e2b.SandboxException, match="Permission denied"):
            call("fds")
    listed = {entry.name for entry in sandbox.files.list("/proc/self", depth=2)}
    assert "status" in listed
    assert not listed & {"fd", "mem", "task", "map_files"}
    with pytest.raises(e2b.SandboxException, match="Read-only"):
        sandbox.files.rename("/proc/1", "copy")
    assert "overlay" in sandbox.files.read("/proc/mounts")
    assert sandbox.files.read("/proc/1/root/home/user/open") == "held by the agent"


@on_one_host
def test_a_users_link_leads_only_where_that_user_could_go(server, sandbox):
    if not server.hutch.identity.has_range:
        pytest.skip("with one id, the user has root's rights")
    files = sandbox.files
    sandbox.commands.run(
        "cd /tmp; mkdir roots; mkdir -m 700 closed; echo -n intact | tee roots/f closed/f secret;"
        "chmod 600 secret; ln -s /tmp/roots /home/user/by-root",
        user="root",
    )
    sandbox.commands.run(
        "mkdir own; ln -s own mine; ln -s /tmp/roots/f /tmp/roots /tmp/secret /tmp/closed /tmp .;"
        "ln -s by-root relayed"
    )
    for call in [
        lambda: files.write("f", "taken"),
        lambda: files.write("/home/user/f", "taken", user="root"),
        lambda: files.write("roots/new", "taken"),
        lambda: files.write("relayed/new", "taken"),
        lambda: files.write("roots/a/new", "taken"),
        lambda: files.write("secret", "taken"),
        lambda: files.make_dir("roots/new"),
        lambda: files.remove("roots/f"),
        lambda: files.remove("tmp/roots"),
        lambda: files.rename("roots/f", "stolen"),
        lambda: files.rename("own", "roots/new"),
        lambda: files.read("secret"),
        lambda: files.read("closed/f"),
    ]:
        with pytest.raises(e2b.SandboxException, match="its real path"):
            call()
    assert output(sandbox, "cd /tmp/roots; stat -c '%n %U' *; cat f") == "f root\nintact"
    assert (files.read("f"), files.read("/tmp/secret")) == ("intact", "intact")
    assert files.make_dir("roots") is False
    for path in "mine/a/new", "tmp/new", "by-root/new", "/tmp/roots/f":
        files.write(path, "first")
        files.write(path, "second")
        files.rename(path, path + "2")
        files.remove(path + "2")
    files.remove("secret")

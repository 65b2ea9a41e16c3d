"""files.write and files.read."""

import hashlib
import io
import os

import e2b
import pytest
import serving
from serving import MIB, as_caller, output

sandbox = serving.sandbox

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
def test_streams_go_both_ways(sandbox):
    data = os.urandom(3 * MIB)
    sandbox.files.write("from-file", io.BytesIO(data))
    sandbox.files.write("from-pieces", (data[at : at + 9973] for at in range(0, len(data), 9973)))
    for name in "from-file", "from-pieces":
        assert digest(b"".join(sandbox.files.read(name, format="stream"))) == digest(data)


@as_caller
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
def test_writing_again_replaces_the_contents_and_keeps_the_mode(sandbox):
    sandbox.files.write("script", "a long first version")
    sandbox.commands.run("chmod 755 script")
    sandbox.files.write("script", "echo new")
    assert output(sandbox, "./script; cat script") == "new\necho new"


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
        ("/usr/hutch-test-file", "Read-only file system"),
        ("/dev/null", "not a regular file"),
    ],
)
def test_a_failed_write_names_its_cause_even_while_the_client_is_sending(sandbox, path, cause):
    with pytest.raises(e2b.SandboxException, match=cause):
        sandbox.files.write(path, bytes(8 * MIB))
    assert sandbox.files.write("fine", "").name == "fine"

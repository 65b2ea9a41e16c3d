"""COPY and ADD: where files go, what is left out, and links that point elsewhere."""

import os
import socket
import tarfile
import time

import pytest
from building import BASE, add_files, attempt, build, cached, import_tiny, look, printed
from harness import wait_until


@pytest.fixture
def tiny(caller):
    return import_tiny(caller)


@pytest.fixture
def outside(tiny):
    """A folder of the host, beside the context, with a canary in it."""
    return tiny.write(tiny.folder / "outside/canary", "secret").parent


def listing(hutch, steps, *flags):
    done = build(hutch, f"{BASE}{steps}\nRUN cd /out && find . | cut -c3- | sort | xargs", *flags)
    return printed(done)[0]


@pytest.mark.parametrize(
    ("steps", "wanted"),
    [
        ("COPY a /out/b", "b"),
        ("COPY a /out/b/", "b b/a"),
        ("WORKDIR /out\nCOPY a /out\nADD ./b .", "a b"),
        ("COPY d /out\nCOPY d/e /out/e", "e e/y.c x.c"),
        ("COPY d a /out", "a e e/y.c x.c"),
        ("COPY ? none* /out/", "a b e e/y.c x.c"),
        ("COPY */*.c d/[e]/* /out/", "x.c y.c"),
    ],
)
def test_where_files_go(tiny, steps, wanted):
    add_files(tiny, a="", b="", **{"d__x.c": "", "d__e__y.c": ""})
    assert listing(tiny, steps) == wanted


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("COPY a b /one", "several files go to /one"),
        ("COPY a /etc/passwd/", "/etc/passwd is not a folder"),
        ("COPY a /etc/hosts", "/etc/hosts is each sandbox's own"),
        ("COPY d /", "/dev/shm is the sandbox's own"),
        ("COPY [a /", "the pattern [a is incomplete"),
        ("COPY --from=tiny /none /", "that stage has no /none"),
    ],
)
def test_copies_that_cannot_be_made(tiny, step, words):
    add_files(tiny, a="", b="", d__dev__shm__a="")
    done = attempt(tiny, BASE + step)
    assert done.returncode == 125 and f"stdin:2: {words}" in done.stderr


def test_kinds_modes_and_times_are_kept_also_across_stages(hutch):
    import_tiny(hutch)
    top = hutch.project
    program = hutch.write(top / "closed/run", "x" * 700_000, 0o751)
    os.utime(program, (0, 1_000_000))
    os.link(program, top / "same")
    (top / "link").symlink_to("closed/run")
    os.mkfifo(top / "fifo", 0o640)
    (top / os.fsdecode(b"odd \xff\n")).write_text("odd")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(top / "socket"))
    program.parent.chmod(0o555)
    build(hutch, f"{BASE}COPY . /first\n{BASE}COPY --from=0 /first /out")
    script = "stat -c '%A %h %s %Y' same; stat -c %A closed fifo; readlink link; cat odd*"
    assert look(hutch, f"cd /out; test ! -e socket && {script}") == [
        "-rwxr-x--x 2 700000 1000000",
        "dr-xr-xr-x",
        "prw-r-----",
        "closed/run",
        "odd",
    ]


def test_owners(tiny):
    if not tiny.identity.has_range:
        pytest.skip("needs a range of user ids")
    add_files(tiny, a="")
    steps = (
        "USER app\nCOPY a /o/1\nCOPY --chown=app --chmod=4750 a /o/2\nCOPY --chown=9 a /o/3/\n"
        "COPY --chown=root:extra a /o/4\n"
    )
    build(tiny, f"{BASE}{steps}{BASE}COPY --from=0 /o /o\nCOPY --from=0 --chown=5:6 /o/2 /o/5")
    assert look(tiny, "stat -c '%u:%g %a' /o/*") == [
        "0:0 644",
        "1234:2345 4750",
        "9:9 755",
        "0:77 644",
        "5:6 4750",
    ]
    done = attempt(tiny, f"{BASE}COPY --chown=app:none a /")
    assert done.returncode == 125 and "group 'none'" in done.stderr


def test_a_whole_stage_comes_without_what_hutch_adds_to_it(tiny, outside):
    flags = [f"--ro={outside}:/shown", "--secret=KEY=api.test"]
    build(tiny, f"{BASE}COPY --from=tiny / /out", *flags, env={"KEY": "0123456789abcdef"})
    assert look(tiny, "cd /out; ls -A | xargs; ls -A etc | xargs") == [
        "bin etc tmp usr",
        "group passwd",
    ]


def test_dockerignore(tiny):
    add_files(tiny, a="", key="", logs__x="", deps__x="", deps__keep__y="", deps__no__y="")
    (tiny.project / "alias").symlink_to("key")
    tiny.write(
        tiny.project / ".dockerignore", ".*\r\nkey\r\nlogs\r\ndeps\r\n!deps/*/y\r\n**/no\r\n"
    )
    assert listing(tiny, "COPY . /out") == "a alias deps deps/keep deps/keep/y"
    assert listing(tiny, "COPY * /out/") == "a keep keep/y"
    for source in "key", "alias", "logs/x", "deps/no":
        done = attempt(tiny, f"{BASE}COPY {source} /")
        assert done.returncode == 125 and f"{source} is left out by .dockerignore" in done.stderr
    add_files(tiny, key="changed")
    assert cached(build(tiny, f"{BASE}COPY . /out")) == [2]


def test_a_dockerfiles_own_ignore_file_wins(tiny):
    add_files(tiny, a="", b="", **{".dockerignore": "a"})
    path = tiny.write(tiny.folder / "other", f"{BASE}COPY ? /out/\nRUN ls /out")
    assert printed(tiny("template", "build", "-f", path, "made")) == ["b"]
    tiny.write(tiny.folder / "other.dockerignore", "b")
    assert printed(tiny("template", "build", "-f", path, "made")) == ["a"]


def test_the_state_folder_is_never_copied(tiny):
    done = build(tiny, f"{BASE}COPY . /out\nRUN ls /out | xargs", tiny.folder)
    assert printed(done) == ["home project tiny"]


def test_no_link_leads_out_of_the_context(tiny, outside):
    add_files(tiny, real__canary="inside")
    links = {"abs": outside, "up": "../outside", "file": outside / "canary", "fine": "/real"}
    for name, target in links.items():
        (tiny.project / name).symlink_to(target)
    for source in "abs", "abs/canary", "up/canary", "file", "../outside/canary", outside:
        done = attempt(tiny, f"{BASE}COPY {source} /out/")
        assert done.returncode == 125 and "the context has no" in done.stderr
    assert listing(tiny, "WORKDIR /out\nCOPY a*/* u*/canary fil? .") == ""
    build(tiny, f"{BASE}COPY . /all\nCOPY fine/canary /got")
    assert look(tiny, "readlink /all/file; cat /got") == [str(outside / "canary"), "inside"]


@pytest.mark.parametrize("name", ["Dockerfile", ".dockerignore"])
def test_no_link_makes_hutch_read_and_quote_a_host_file(tiny, outside, name):
    add_files(tiny, Dockerfile=BASE, **{".dockerignore": "x"})
    (tiny.project / name).rename(tiny.project / "moved")
    (tiny.project / name).symlink_to("moved")
    assert tiny("template", "build", "made").returncode == 0
    (tiny.project / name).unlink()
    (tiny.project / name).symlink_to(outside / "canary")
    done = tiny("template", "build", "made")
    assert done.returncode == 125 and "out of the context" in done.stderr
    assert "secret" not in done.stderr


def test_nor_does_a_link_beside_the_context(tiny, outside):
    add_files(tiny, context__file="", **{"Dockerfile.real": BASE})
    link = tiny.project / "Dockerfile"
    link.symlink_to("Dockerfile.real")
    assert tiny("template", "build", "made", "context", "-f", link).returncode == 0
    link.unlink()
    link.symlink_to(outside / "canary")
    done = tiny("template", "build", "made", "context", "-f", link)
    assert "out of its folder" in done.stderr and "secret" not in done.stderr


def test_an_images_links_lead_only_into_the_image(tiny, outside):
    add_files(tiny, canary="new", d__bin__tool="tool")
    linked = f"{BASE}RUN ln -s {outside} /dir && ln -s {outside}/canary /file\n"
    assert "that stage has no" in attempt(tiny, f"{linked}{BASE}COPY --from=0 /file /").stderr
    steps = "COPY canary /dir/\nCOPY --chmod=600 canary /file\nWORKDIR /dir/sub\nCOPY d /"
    build(tiny, f"{linked}RUN mkdir -p {outside}\n{steps}")
    assert look(tiny, f"cat {outside}/canary /usr/bin/tool") == ["newtool"]
    assert [(f.name, f.read_text()) for f in outside.iterdir()] == [("canary", "secret")]


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_add_refuses_an_archive_that_docker_would_unpack(tiny, compression):
    with tarfile.open(tiny.project / "bundle", f"w:{compression}") as archive:
        archive.add(tiny.write(tiny.folder / "member", "x"), "member")
    done = attempt(tiny, f"{BASE}RUN echo ran\nADD bun* /out/")
    assert "stdin:3: ADD of an archive (bundle) is not" in done.stderr and not printed(done)
    assert listing(tiny, "COPY bundle /out/\nADD . /out/in") == "bundle in in/bundle"


def test_a_copy_is_held_to_the_disk_limit(tiny):
    add_files(tiny, big="x" * (3 << 20))
    done = attempt(tiny, f"{BASE}COPY big /", "--disk=2M")
    assert done.returncode == 125 and "the files to copy are over the disk limit" in done.stderr
    build(tiny, f"{BASE}COPY big /", "--disk=8M")


def test_a_change_that_keeps_size_and_time_is_noticed(tiny):
    path = tiny.write(tiny.project / "a", "1")
    before = path.stat()
    wait_until(lambda: time.time() > before.st_ctime + 3.1, "the file counts as settled")
    dockerfile = f"{BASE}COPY a /"
    build(tiny, dockerfile)
    # One key is from the contents, and one from what stat() says.
    assert len(list((tiny.state / "templates/steps").iterdir())) == 2
    assert cached(build(tiny, dockerfile)) == [2]
    path.write_text("2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    build(tiny, dockerfile)
    assert look(tiny, "cat /a") == ["2"]


def test_wildcards_through_links_to_their_own_folder_come_to_an_end(caller):
    import_tiny(caller)
    add_files(caller, x="x")
    for name in "a", "b":
        (caller.project / name).symlink_to(".")
    build(caller, f"{BASE}COPY */*/x /")
    done = attempt(caller, f"{BASE}COPY {'*/' * 16}none /")
    assert "more than 20000 folders" in done.stderr

"""`hutch template build`: instructions, the cache, the network, and builds that end badly."""

import json
import secrets
import shutil
from pathlib import Path

import mocks
import pytest
from building import (
    BASE,
    add_files,
    attempt,
    build,
    cached,
    import_tiny,
    litter,
    look,
    names,
    printed,
)
from conftest import require
from e2b import Sandbox
from harness import processes_with, wait_until
from images import Blobs, file, tar
from networking import FAR, allowed, internet, mapped, targets

RANDOM = "cat /proc/sys/kernel/random/uuid"


@pytest.fixture
def tiny(caller):
    return import_tiny(caller)


@pytest.fixture
def ranged(tiny):
    if not tiny.identity.has_range:
        pytest.skip("needs a range of user ids")
    return tiny


def test_any_user_builds_and_runs_a_template(hutch):
    import_tiny(hutch)
    add_files(
        hutch,
        src__main="hello\n",
        Dockerfile=f"{BASE}WORKDIR /app\nCOPY src .\nRUN cat main main > twice && rm /bin/vi\n",
    )
    done = hutch("template", "build", "made")
    assert done.returncode == 0, done.stderr
    assert "built the template made:latest" in done.stderr
    script = "cat /app/twice; test -e /bin/vi || echo gone"
    done = hutch("run", "--template", "made", "--", "sh", "-c", script)
    assert done.stdout == "hello\nhello\ngone\n", done.stderr
    assert not litter(hutch)


def test_a_sandbox_starts_with_the_dockerfiles_workdir_user_and_env(ranged, point_sdk):
    ranged.write(ranged.project / "bash", '#!/bin/sh\nexec sh "$@"\n', 0o755)
    build(ranged, f'{BASE}COPY bash /bin/\nUSER app\nWORKDIR /srv/site\nENV WHO="a b"')
    build(ranged, "FROM made\nRUN touch here", name="child")
    with ranged.serve() as server:
        point_sdk(server)
        for name in "made", "child":
            with Sandbox.create(name) as sandbox:
                result = sandbox.commands.run("pwd; id -un; echo $WHO")
            assert result.stdout == "/srv/site\napp\na b\n"


def test_steps_run_as_the_user(ranged):
    steps = "RUN id\nUSER app\nWORKDIR /new/dir\nRUN id; echo $HOME; stat -c %u . ..\n"
    done = build(ranged, f"{BASE}{steps}USER 5:extra\nRUN id -u; id -g")
    assert printed(done)[0].startswith("uid=0(root) gid=0(root)")
    assert printed(done)[1].startswith("uid=1234(app) gid=2345(apps) groups=77(extra)")
    assert printed(done)[2:] == ["/home/app", "1234", "1234", "5", "77"]
    done = attempt(ranged, f"{BASE}USER nobody\nRUN true")
    assert "stdin:3: " in done.stderr and "nobody" in done.stderr and done.returncode == 125


def test_one_id_says_what_it_cannot_do(hutch):
    add_files(import_tiny(hutch), a="a")
    done = build(hutch, f"{BASE}COPY --chown=app a /\nUSER app\nRUN cat /a")
    assert printed(done) == ["a"]
    assert ("with one user id" in done.stderr) != hutch.identity.has_range


def test_arguments_reach_steps_but_not_the_template(tiny):
    dockerfile = "ARG FROM\nFROM $FROM\nARG A=no B C=c\nENV KEPT=$C\nRUN echo $A $B $C\n"
    flags = ["--build-arg=FROM=tiny", "--build-arg", "A=a", "--build-arg=B", "--build-arg=Z=z"]
    done = build(tiny, dockerfile, *flags, env={"B": "b"})
    assert printed(done) == ["a b c"]
    assert "no ARG declares Z" in done.stderr and "declares A" not in done.stderr
    assert look(tiny, "echo $A-$B-$KEPT") == ["--c"]


def test_forms_of_run(tiny):
    steps = 'RUN ["echo", "$HOME"]\nRUN <<E\necho a\necho b\nE\nRUN cat <<"E"\n$c\nE\n'
    done = build(tiny, f'{BASE}{steps}SHELL ["echo", "shell:"]\nRUN d')
    assert printed(done) == ["$HOME", "a", "b", "$c", "shell: d"]


def test_stages_and_targets(tiny):
    dockerfile = (
        "FROM tiny AS first\nRUN echo 1 > /tmp/one\nFROM first AS broken\nRUN false\n"
        "FROM first AS second\nRUN cp /tmp/one /two\n"
        "FROM scratch\nCOPY --from=tiny /bin/busybox /\nCOPY --from=second /two /\n"
        'RUN ["/busybox", "cat", "/two"]\nRUN ["/busybox", "test", "!", "-e", "/bin"]'
    )
    assert printed(build(tiny, dockerfile)) == ["1"]
    build(tiny, dockerfile, "--target", "first")
    assert look(tiny, "cat /tmp/one; test ! -e /two") == ["1"]
    assert attempt(tiny, dockerfile, "--target=broken").returncode == 1


def test_from_imports_an_image_once_and_takes_its_settings(caller):
    require(shutil.which("busybox"), "busybox-static")
    blobs = Blobs()
    shell = file("bin/sh", Path(shutil.which("busybox")).read_bytes(), mode=0o755)
    image = blobs.image(tar(shell), pack=bytes, settings={"Env": ["A=a"], "WorkingDir": "/w"})

    def answer(handler, request):
        wanted = request.target.replace("manifests/latest", image["digest"]).rpartition("/")[2]
        body = blobs.content.get(wanted)
        handler.reply(200 if body else 404, body or "", {"Content-Type": image["mediaType"]})

    with mocks.http_mock(answer) as registry:
        start = f"FROM 127.0.0.1:{registry.port}/team/app"
        allow = f"--allow=127.0.0.1:{registry.port}"
        for flags in [], ["--allow=pypi"]:
            assert "may not connect to the registry" in attempt(caller, start, *flags).stderr
        assert "from localhost" in attempt(caller, f"FROM localhost:{registry.port}/app").stderr
        assert registry.requests == []
        done = attempt(caller, f"{start}:none\nRUN true", allow)
        assert done.returncode == 125 and "stdin:1: " in done.stderr
        assert printed(build(caller, f"{start}\nENV B=${{A}}b\nRUN echo $B $PWD", allow)) == [
            "ab /w"
        ]
    build(caller, f"{start}:latest")


def test_steps_from_json(tiny):
    add_files(tiny, a="text")
    steps = [
        {"type": "WORKDIR", "args": ["/w"]},
        {"type": "ENV", "args": ["A", "$'a"]},
        {"type": "COPY", "args": ["a", "b", "", "0600"], "filesHash": "any"},
        {"type": "RUN", "args": ["echo $A; stat -c %a /w/b", "root"], "force": True},
    ]
    path = tiny.write(tiny.folder / "s.json", json.dumps({"fromTemplate": "tiny", "steps": steps}))
    for _ in range(2):
        assert printed(tiny("template", "build", "--steps", path, "made", ".")) == ["$'a", "600"]


def test_labels_reach_the_record(tiny):
    labels = 'LABEL hutch.warm-modules="json, a.b" hutch.memory=512M hutch.cpus=0.5 other=1'
    assert "only the labels that start with hutch." in build(tiny, BASE + labels).stderr
    records = [json.loads(f.read_text()) for f in (tiny.state / "templates/records").iterdir()]
    found = [(r["warm_modules"], r["memory_bytes"], r["cpu_millis"]) for r in records]
    assert (["json", "a.b"], 512 << 20, 500) in found


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("VOLUME /data", "give --skip VOLUME"),
        ("RUN --mount=type=ssh true", "RUN --mount is not supported"),
        ("COPY missing /", "the context has no missing"),
        ("ENV A=${B:?}", "B: must be given a value"),
        ("COPY --from=host / /", "host"),
    ],
)
def test_what_is_wrong_is_found_before_any_step_runs(tiny, line, words):
    done = attempt(tiny, f"{BASE}RUN echo ran\n\n{line}\n")
    assert done.returncode == 125 and "stdin:4: " in done.stderr and words in done.stderr
    assert not printed(done) and "made" not in names(tiny)


def test_what_has_no_effect_is_said(tiny):
    done = build(tiny, f'{BASE}CMD ["x"]\nVOLUME /data\n', "--skip=volume")
    assert 'stdin:2: CMD ["x"]  (no effect' in done.stderr
    assert "stdin:3: VOLUME /data  (skipped" in done.stderr


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "usage:"),
        (["a", "b", "c"], "usage:"),
        (["a"], "name another file with -f"),
        (["a", "nowhere"], "the context must be a folder"),
        (["a", "--no-cach"], "did you mean --no-cache?"),
        (["a", "--target"], "--target needs a value"),
        (["a", "--template", "host"], "FROM names its base"),
        (["host"], "host"),
    ],
)
def test_bad_command_lines(caller, args, words):
    done = caller("template", "build", *args)
    assert done.returncode == 125 and words in done.stderr


def test_a_step_runs_again_only_if_something_before_it_has_changed(tiny):
    dockerfile = f"{BASE}RUN {RANDOM} >/id\nCOPY a /\nARG V\nRUN cat /a >/b\n"
    add_files(tiny, a="1")
    assert cached(build(tiny, dockerfile)) == []
    first = look(tiny, "cat /id")
    add_files(tiny, a="1", unrelated="x")
    assert cached(build(tiny, dockerfile)) == [2, 3, 5]
    assert cached(build(tiny, dockerfile, "--build-arg=V=1")) == [2, 3]
    assert cached(build(tiny, dockerfile, "--env=V=1")) == []
    (tiny.project / "a").chmod(0o755)
    assert cached(build(tiny, dockerfile)) == [2]
    add_files(tiny, a="2")
    assert cached(build(tiny, dockerfile)) == [2]
    assert look(tiny, "cat /id /b") == [*first, "2"]
    assert cached(build(tiny, dockerfile, "--no-cache")) == []
    assert look(tiny, "cat /id") != first


def test_a_new_base_is_not_taken_for_the_old(tiny):
    dockerfile = "FROM tiny\nRUN cat /v >/w\nFROM tiny\nCOPY --from=0 /w /"
    for version in "12":
        build(tiny, f"{BASE}RUN echo {version} >/v", name="tiny")
        build(tiny, dockerfile)
        assert look(tiny, "cat /w") == [version]


def test_a_failed_build_leaves_the_old_template(tiny):
    build(tiny, f"{BASE}RUN echo old >/v")
    dockerfile = f"{BASE}RUN echo new >/v\nRUN echo why >&2; touch /half; exit 3"
    for wanted in [], [2]:
        done = attempt(tiny, dockerfile)
        assert done.returncode == 1 and printed(done) == ["why"] and cached(done) == wanted
        assert "stdin:3: the command failed with status 3" in done.stderr
    assert not litter(tiny)
    assert look(tiny, "cat /v; test ! -e /half") == ["old"]


def read_until(process, words):
    assert any(line == f"  | {words}\n" for line in process.stderr)


def test_a_killed_build_leaves_the_old_template_and_is_swept_up(hutch):
    marker = secrets.token_hex(8)
    build(import_tiny(hutch), f"{BASE}RUN echo old >/v")
    add_files(hutch, Dockerfile=f"{BASE}RUN echo new >/v; echo going; sleep 100; : {marker}")
    with hutch.start("template", "build", "made") as process:
        read_until(process, "going")
        assert processes_with(marker)
    wait_until(lambda: not processes_with(marker), "the step has died with its build")
    assert litter(hutch)
    wait_until(lambda: look(hutch, "cat /v") == ["old"] and not litter(hutch), "it is swept")


def test_two_builds_of_one_name_at_once(tiny):
    gate = tiny.mkdir(tiny.folder / "gate")
    wait = "echo waiting; until test -e /gate/open; do sleep 0.05; done"
    add_files(tiny, Dockerfile=f"{BASE}RUN echo slow >/a\nRUN {wait}; cp /a /b")
    with tiny.start("template", "build", "made", f"--ro={gate}:/gate", "--timeout=100s") as slow:
        read_until(slow, "waiting")
        # With the step forgotten, nothing but the slow build's lock keeps its first layer.
        for step in (tiny.state / "templates/steps").iterdir():
            step.unlink()
        build(tiny, f"{BASE}RUN echo fast | tee /a >/b")
        assert look(tiny, "cat /a /b") == ["fast", "fast"]
        tiny.write(gate / "open", "")
        assert slow.wait(60) == 0, slow.stderr.read()
    assert look(tiny, "cat /a /b; test ! -e /gate") == ["slow", "slow"]


def test_a_steps_output_stays_text(tiny):
    script = r"printf 'a\033]0;x\007\rhutch: b\r\n\377\t\303'; sleep 0.1; printf '\251'"
    done = build(tiny, f"{BASE}RUN {script}".encode(), text=False)
    assert b"\n  | a\\x1b]0;x\\x07\r  | hutch: b\n  | \\xff\t\xc3\xa9\nhutch: " in done.stderr


def test_limits_apply_to_each_step(tiny):
    done = attempt(tiny, f"{BASE}RUN sleep 100", "--timeout", "1s")
    assert done.returncode == 125 and "stdin:2: " in done.stderr and "--timeout" in done.stderr


def test_steps_reach_only_what_is_allowed(tiny):
    with mocks.http_mock() as mock:
        host = f"mirror.test:{mock.port}"
        dockerfile = f"{BASE}RUN wget -q -O /got http://{host}/a"
        assert attempt(tiny, dockerfile, "--allow=other.test", *mapped("mirror.test")).returncode
        assert attempt(tiny, dockerfile, "--allow=none").returncode
        assert targets(mock) == []
        build(tiny, dockerfile, *allowed(host))
    assert look(tiny, "cat /got") == ["ok"]


def test_by_default_steps_reach_public_addresses(tiny):
    with internet(8080):
        done = build(tiny, f"{BASE}RUN wget -q -O - http://{FAR}:8080/")
    assert printed(done) == [FAR]

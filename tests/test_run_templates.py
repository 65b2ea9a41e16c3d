"""`hutch run --template`: an image's root, user and variables, with the caller's paths."""

import json
import os
import platform
import subprocess

import injecting
import pytest
import tiny_images as images
from mocks import http_mock
from tiny_images import APP, Node, accounts, busybox, store, text

trusted = injecting.trusted
site = injecting.site

FSETXATTR = {"x86_64": 190, "aarch64": 7}[platform.machine()]


def sh(hutch, script, *flags, template="t"):
    return hutch("run", "--template", template, *flags, "--", "sh", "-ec", script)


def said(hutch, script, *flags, **options):
    done = sh(hutch, script, *flags, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_the_images_user_folder_and_variables_apply(hutch):
    env = ["PATH=/opt/bin:/bin", "GREETING=hello", "LANG=own"]
    store(hutch, "t", busybox(), accounts(), User="app", WorkingDir="/work/here", Env=env)
    script = "pwd; id -un; echo $HOME $PATH $GREETING $LANG; touch new ~/new"
    expected = ["/work/here", "app", "/home/app", "/opt/bin:/bin", "hello", "own"]
    assert said(hutch, script) == expected
    assert said(hutch, "echo $GREETING", "--env", "GREETING=mine") == ["mine"]


def test_without_them_it_is_root_in_the_current_folder(hutch):
    store(hutch, "t", busybox(), accounts())
    hutch.write(hutch.project / "file", "contents")
    assert said(hutch, "pwd; id -un; cat file") == [str(hutch.project), "root", "contents"]
    assert "Read-only" in sh(hutch, "touch new").stderr


@pytest.mark.parametrize("user", ["", "app", "1000:1000", "4321:50"])
def test_a_writable_path_is_the_callers_whoever_the_user_is(hutch, user):
    store(hutch, "t", busybox(), accounts(), User=user)
    hutch.write(hutch.project / "old", "private", 0o600)
    ids = said(hutch, "echo more >> old; mkdir d; cp old d/new; id -u; id -g", "--rw", ".")
    assert ":".join(ids) == {"": "0:0", "app": f"{APP}:{APP}"}.get(user, user)
    made = (hutch.project / "d/new").stat()
    assert (made.st_uid, made.st_gid) == (hutch.identity.uid, hutch.identity.gid)
    assert (hutch.project / "d/new").read_text() == "privatemore\n"
    assert sh(hutch, "chmod u+s d/new", "--rw", ".").returncode == 1
    assert sh(hutch, "chown 77 d/new", "--rw", ".").returncode == 1


@pytest.mark.parametrize("in_memory", [True, False])
def test_the_root_is_writable_thrown_away_and_bounded(hutch, probes, monkeypatch, in_memory):
    closed = {"/usr": Node(mode=0o555), "/usr/old": text("old")}
    store(hutch, "t", busybox(), accounts(), closed)
    change = "echo new > /usr/old; touch /usr/new /home/app/new; rm /bin/vi; cat /usr/old"
    if not in_memory:
        if os.getuid() != 0 and hutch.identity.has_range:
            pytest.skip("the probe would set no_new_privs, which stops newuidmap")
        # As where tmpfs has no user xattrs.
        wrap, probe = hutch.identity.wrap, [str(probes / "without_call"), str(FSETXATTR)]
        monkeypatch.setattr(hutch.identity, "wrap", lambda argv: probe + wrap(argv))
    assert said(hutch, change) == ["new"]
    assert said(hutch, "rm -r /usr; mkdir /usr; ls /usr") == []
    assert said(hutch, "cat /usr/new", "--setup", "echo made > /usr/new") == ["made"]
    assert said(hutch, "ls /usr /bin/vi; cat /usr/old") == ["/bin/vi", "/usr:", "old", "old"]
    fill = "dd if=/dev/zero of=/root/big bs=1M count=%d 2>/dev/null"
    assert said(hutch, fill % 4, "--disk=8M") == []
    done = sh(hutch, fill % 16 + "; sleep 30", "--disk=8M")
    assert done.returncode != 0
    assert "--disk" in done.stderr
    assert list(hutch.state.glob("templates/work/*")) == []


def test_nothing_of_the_host_is_there_unasked(caller):
    store(caller, "t", busybox())
    tools = caller.mkdir(caller.folder / "tools/bin")
    caller.write(tools / "tool", "#!/bin/sh\necho ran\n", 0o755)
    env = {"PATH": f"{tools}:{caller.env['PATH']}"}
    assert caller("run", "--", "tool", env=env).stdout == "ran\n"
    assert caller("run", "--template=t", "--", tools / "tool", env=env).returncode == 127
    assert said(caller, "ls /../..") == ["bin", "dev", "etc", "proc", "root", "sys", "tmp", "var"]


def test_a_project_is_guarded_as_in_the_hosts_template(hutch):
    store(hutch, "t", busybox(), accounts())
    hutch.write(hutch.project / ".env", "the-secret")
    init = hutch.identity.wrap(["git", "init", "-q", str(hutch.project)])
    subprocess.run(init, env=hutch.env, check=True)
    assert "the-secret" not in sh(hutch, "cat .env", "--rw", ".").stdout
    assert said(hutch, "cat .env", "--rw", ".", "--show", ".env") == ["the-secret"]
    for script in "touch .git/hooks/pre-commit", "mv .git aside", "touch /.hutch-project/new":
        assert sh(hutch, script, "--rw", ".").returncode == 1, script
    assert said(hutch, "touch .git/other", "--rw", ".") == []


def test_the_other_flags_work_in_an_image(hutch):
    store(hutch, "t", busybox(), accounts(), User="app")
    assert said(hutch, "touch new; ls", "--scratch") == ["new"]
    assert list(hutch.project.iterdir()) == []
    assert said(hutch, "cat /tmp/made ~/made", "--setup", "echo a >/tmp/made; echo b >~/made") == [
        "a",
        "b",
    ]
    said(hutch, "echo kept > ~/file; echo result > /out/file", "--name=n", "--out", "/out:results")
    assert said(hutch, "cat ~/file", "--name=n") == ["kept"]
    assert (hutch.project / "results/file").read_text() == "result\n"


def test_the_way_to_the_current_folder_is_open_to_the_images_user(hutch):
    top = "/" + hutch.project.parts[1]
    store(hutch, "t", busybox(), accounts(), {top: Node(mode=0o700)}, User="app")
    assert said(hutch, "pwd") == [str(hutch.project)]


def test_an_image_needs_no_shell_no_accounts_and_no_glibc(caller):
    store(caller, "t", images.musl(caller.folder), User="65532")
    done = caller("run", "--template=t", "--", "/hello")
    assert (done.stdout, done.stderr) == ("musl 65532", "")
    assert caller("run", "--template=t", "--", "sh").returncode == 127


@pytest.mark.parametrize(
    ("user", "cause"),
    [("ghost", "no user 'ghost'"), ("app:ghosts", "no group 'ghosts'"), ("70000", "below 65536")],
)
def test_a_user_that_cannot_be_is_refused(caller, user, cause):
    store(caller, "t", busybox(), accounts(), User=user)
    done = sh(caller, "echo ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr


def test_accounts_are_read_as_the_overlay_shows_them(caller):
    linked = {"/etc/passwd": Node(link="../lib/users"), "/lib": Node(link="/usr/lib")}
    users = {"/usr/lib/users": text(images.PASSWD)}
    store(caller, "t", busybox(), linked, users, User="app")
    assert said(caller, "id -u") == [str(APP)]
    for hiding in "/usr/lib/.wh.users", "/usr/.wh..wh..opq":
        store(caller, "t", busybox(), linked, users, {hiding: text("")}, User="app")
        assert "no user 'app'" in sh(caller, "true").stderr


def test_links_that_go_in_circles_are_given_up_on(caller):
    circles = {path: Node(link=f"{path}/again") for path in ("/tmp", "/root")}
    store(caller, "t", busybox(), circles | {"/etc": Node(link="etc")})
    assert "localhost" in said(caller, "cat /etc/hosts")


def test_an_images_links_lead_nowhere_outside(hutch):
    canary = images.make_canary(hutch)
    store(hutch, "t", busybox(), images.misleading(canary), WorkingDir="/tmp")
    script = "echo > /dev/null; ls /proc/self/ >/dev/null; touch /dev/shm/a here; cat /etc/hosts"
    assert "localhost" in said(hutch, script)
    assert "canary" not in sh(hutch, "cat /etc/passwd /out/passwd").stdout
    assert "is a link" in sh(hutch, "true", "--rw", f"{hutch.project}:/out/deeper").stderr
    store(hutch, "t", busybox(), images.misleading(canary), User="canary")
    assert "no user 'canary'" in sh(hutch, "true").stderr
    assert images.is_untouched(canary)


def test_the_most_layers_that_a_template_can_have(caller):
    store(caller, "t", busybox(), *images.many_layers(126))
    assert said(caller, "ls /n; cat /top") == ["124", "125", "125"]


def test_a_running_command_keeps_its_layers(caller):
    store(caller, "t", busybox(), {"/file": text("still here")})
    arguments = "run", "--template=t", "--", "sh", "-c", "echo up; read line; cat /file"
    with caller.start(*arguments, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "up\n"
        assert caller("template", "rm", "t").returncode == 0
        assert process.communicate("\n", 60)[0] == "still here"
    caller("template", "rm", "--cache")
    assert images.stored_layers(caller) == set()


def test_a_secret_reaches_its_host_from_an_image(site):
    store(site.hutch, "t", images.python())
    with site.mock() as mock:
        code = "import os, urllib.request as u; h = {'Authorization': os.environ['TOKEN']};"
        code += f"print(u.urlopen(u.Request('{mock.url}', headers=h)).status)"
        done = site.python(code, "--template=t", *mock.flags)
    assert done.stdout == "200\n", done.stderr
    assert injecting.received(mock) == [injecting.VALUE]


def test_an_image_is_imported_on_first_use(caller):
    layout = caller.folder / "layout"
    images.write_layout(layout, [busybox()], {"Env": ["FROM=registry"]})
    (manifest,) = json.loads((layout / "index.json").read_text())["manifests"]

    def registry(handler, _):
        wanted = handler.path.replace("/manifests/v1", "/" + manifest["digest"])
        blob = layout / "blobs/sha256" / wanted.rpartition(":")[2].strip("/")
        if blob.is_file():
            handler.reply(body=blob.read_bytes(), headers={"Content-Type": manifest["mediaType"]})
        else:
            handler.reply(404)

    with http_mock(registry) as mock:
        name = f"127.0.0.1:{mock.port}/image:v1"
        caller.mkdir(caller.project / name)
        first = sh(caller, "echo $FROM", template=name)
        assert (first.stdout, "imported" in first.stderr) == ("registry\n", True), first.stderr
        missing = sh(caller, "echo ran", template=name.replace("v1", "v2"))
        assert (missing.returncode, missing.stdout) == (125, "")
        assert "could not be imported" in missing.stderr
    assert said(caller, "echo $FROM", template=name) == ["registry"]


def test_the_landlock_level_refuses_a_template(caller):
    store(caller, "t", busybox())
    done = sh(caller, "echo ran", "--isolation=landlock")
    assert (done.returncode, done.stdout) == (125, "")
    assert "--template" in done.stderr


def test_an_untrusted_project_cannot_choose_the_template(caller):
    store(caller, "t", busybox(), {"/of-image": text("")})
    caller.write(caller.project / ".hutch.json", json.dumps({"template": "t"}))
    done = caller("run", "--", "ls", "/of-image")
    assert done.returncode != 0
    assert "template" in done.stderr
    caller("policy", "trust")
    assert caller("run", "--", "ls", "/of-image").returncode == 0


@pytest.mark.skipif(os.getuid() != 0, reason="only root's guests see files through a mapping")
def test_an_images_root_cannot_read_other_users_files_on_the_host(caller):
    store(caller, "t", busybox(), accounts())
    caller.write(caller.project / "own", "mine", 0o600)
    os.chown(caller.write(caller.project / "other", "theirs", 0o600), 1234, 1234)
    assert sh(caller, "cat own other").stdout == "mine"


@pytest.mark.parametrize("count", [1000, 1001])
def test_an_image_has_a_bounded_number_of_variables(caller, count):
    env = [f"V{number}=x" for number in range(count)]
    if count == 1000:
        store(caller, "t", busybox(), accounts(), Env=env)
        assert said(caller, "/bin/echo $V999") == ["x"]
    else:
        with pytest.raises(AssertionError, match="more than 1000 variables"):
            store(caller, "t", busybox(), accounts(), Env=env)

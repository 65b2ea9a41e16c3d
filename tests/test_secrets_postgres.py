"""The gateway logs in to a real PostgreSQL server for a sandbox that holds a placeholder."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

import pytest
from conftest import require
from harness import SYSTEM_PATH, processes_with, wait_until
from injecting import HOST, OTHER_HOST, Site, ask, need_modules, output_of
from injecting import site as site
from injecting import trusted as trusted
from mocks import Authority, tcp_mock

PASSWORD = "made-up p@ss/w:rd%7c31"
ESCAPED = urllib.parse.quote(PASSWORD, safe="")
PSQL = 'psql -XAtw "$DATABASE_URL"'
WHO = "select user, current_database(), ssl from pg_stat_ssl where pid = pg_backend_pid()"

ACCESS = """
local all all trust
host all old 127.0.0.1/32 md5
host all bare 127.0.0.1/32 password
host all all 127.0.0.1/32 scram-sha-256
"""
# All have one password, so that it is the gateway that keeps a guest to its own user.
ACCOUNTS = f"""
create user app password '{PASSWORD}';
create user neighbour password '{PASSWORD}';
create user bare password '{PASSWORD}';
set password_encryption = md5;
create user old password '{PASSWORD}';
create database shop owner app;
"""


@contextlib.contextmanager
def postgres(workspace, certificate):
    """A server of our own, with TLS if there is a certificate. Yields its port."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    require(installed and shutil.which("psql", path=SYSTEM_PATH), "postgresql")
    programs = installed[-1].parent
    folder = Path(tempfile.mkdtemp(dir=workspace))
    options = {"cwd": folder, "env": {"PATH": SYSTEM_PATH}, "text": True}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = [f"port={port}", "listen_addresses=127.0.0.1", f"unix_socket_directories={folder}"]
    settings += ["fsync=off", "shared_buffers=8MB", f"hba_file={folder}/access"]
    (folder / "access").write_text(ACCESS)
    if certificate:
        chain, key = (Path(shutil.copy(path, folder)) for path in certificate)
        key.chmod(0o600)
        settings += ["ssl=on", f"ssl_cert_file={chain}", f"ssl_key_file={key}"]
    if os.getuid() == 0:
        nobody = pwd.getpwnam("nobody")
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        for path in folder, *folder.iterdir():
            os.chown(path, nobody.pw_uid, nobody.pw_gid)

    def run(program, *args, **more):
        return subprocess.run(
            [programs / program, *args], capture_output=True, check=False, **options, **more
        )

    output_of(
        run("initdb", "--no-sync", "--auth=trust", "--username=admin", "--encoding=UTF8", "data")
    )
    local = ["-h", folder, "-p", str(port), "-U", "admin", "-d", "postgres"]
    command = [programs / "postgres", "-D", "data", *(f"--{setting}" for setting in settings)]
    with subprocess.Popen(command, **options) as server:
        try:
            wait_until(lambda: run("pg_isready", *local).returncode == 0, "PostgreSQL starts", 60)
            output_of(run("psql", "-Xv", "ON_ERROR_STOP=1", *local, input=ACCOUNTS))
            yield port
        finally:
            server.send_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def with_tls(workspace, trusted):
    with postgres(workspace, trusted[0].issue(HOST)) as port:
        yield port


@pytest.fixture(scope="module")
def without_tls(workspace):
    with postgres(workspace, None) as port:
        yield port


def give_url(site, port, query="", user="app", host=HOST, password=ESCAPED):
    """Returns the flags that make it a secret."""
    site.hidden += [PASSWORD, ESCAPED, password]
    site.env["DATABASE_URL"] = (
        f"postgres://{user}:{password}@{host}:{port}/shop{query and '?'}{query}"
    )
    return "--secret", "DATABASE_URL"


def log_in(site, *args, **options):
    return site.sh(f'{PSQL} -c "{WHO}"', *give_url(site, *args, **options))


def check_refused(done, reason):
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert reason in done.stderr


def test_psql_logs_in_with_a_placeholder(hutch, trusted, with_tls):
    site = Site(hutch, *trusted)
    script = f'echo "$DATABASE_URL"; env >&2; {PSQL}'
    with site.start(script, *give_url(site, with_tls, "sslmode=verify-full")) as process:
        url = urllib.parse.urlsplit(process.stdout.readline())
        assert ask(process, f"{WHO};") == "app|shop|t"
        assert processes_with(PASSWORD) + processes_with(ESCAPED) == []
    assert (url.username, url.hostname, url.port, url.path) == ("app", HOST, with_tls, "/shop")
    assert url.password
    assert [event["secret"] for event in site.events("injection")] == ["DATABASE_URL"]


@pytest.mark.parametrize(
    ("query", "encrypted"),
    [
        ("", "t"),
        ("sslmode=disable", "f"),
        ("sslmode=require", "t"),
        ("sslmode=verify-ca&sslrootcert={}", "t"),
        ("sslmode=require&channel_binding=require", "t"),
    ],
)
def test_tls_is_used_as_the_url_asks(site, with_tls, query, encrypted):
    query = query.format(site.authority.pem)
    assert output_of(log_in(site, with_tls, query)) == f"app|shop|{encrypted}\n"


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("sslmode=require", "no TLS"),
        ("sslmode=verify-full", "no TLS"),
        ("channel_binding=require", "channel binding"),
    ],
)
def test_a_server_without_tls_is_used_only_if_the_url_permits(site, without_tls, query, reason):
    check_refused(log_in(site, without_tls, query), reason)
    assert output_of(log_in(site, without_tls)) == "app|shop|f\n"


def test_verify_full_checks_the_name(site, with_tls):
    check_refused(log_in(site, with_tls, "sslmode=verify-full", host=OTHER_HOST), "verified")
    query = f"sslmode=verify-ca&sslrootcert={site.authority.pem}"
    assert output_of(log_in(site, with_tls, query, host=OTHER_HOST)) == "app|shop|t\n"


def test_verify_full_checks_the_authority(site, with_tls, tmp_path):
    query = "sslmode=verify-full"
    check_refused(
        log_in(site, with_tls, f"{query}&sslrootcert={Authority(tmp_path).pem}"), "verified"
    )
    del site.env["SSL_CERT_FILE"]
    check_refused(log_in(site, with_tls, query), "verified")
    done = log_in(site, with_tls, f"{query}&sslrootcert={site.authority.pem}")
    assert output_of(done) == "app|shop|t\n"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_server_on_the_hosts_loopback(site, without_tls, host):
    assert output_of(log_in(site, without_tls, host=host)) == "app|shop|f\n"


def test_md5(site, without_tls):
    assert output_of(log_in(site, without_tls, user="old")) == "old|shop|f\n"


def test_the_password_itself_goes_only_to_a_verified_server(site, with_tls):
    check_refused(log_in(site, with_tls, "sslmode=require", user="bare"), "sslmode=verify-full")
    assert output_of(log_in(site, with_tls, "sslmode=verify-full", user="bare")) == "bare|shop|t\n"


def test_the_server_says_when_the_real_password_is_wrong(site, with_tls):
    done = log_in(site, with_tls, password="made-up-and-wrong")
    check_refused(done, "password authentication failed")
    assert output_of(log_in(site, with_tls)) == "app|shop|t\n"


def test_a_server_that_skips_its_proof_is_not_believed(site, without_tls):
    def authentication(kind, data=b""):
        return struct.pack(">cII", b"R", 8 + len(data), kind) + data

    heard = []

    def pretend(sock):
        for answer in authentication(10, b"SCRAM-SHA-256\0\0"), authentication(0), b"":
            heard.append(sock.recv(4096))
            sock.sendall(answer)

    with tcp_mock(pretend) as mock:
        check_refused(log_in(site, mock.port, "sslmode=disable"), "did not prove")
    assert b"SCRAM-SHA-256" in b"".join(heard)
    assert PASSWORD.encode() not in b"".join(heard)
    assert output_of(log_in(site, without_tls, "sslmode=disable")) == "app|shop|f\n"


@pytest.mark.parametrize("change", ["user=neighbour", "dbname=postgres", "password=guess"])
def test_only_the_urls_user_and_database_are_let_through(site, with_tls, change):
    flags = give_url(site, with_tls)
    done = site.sh(f'psql -XAtw "$DATABASE_URL&{change}" -c "{WHO}"', *flags)
    check_refused(done, "must be those of the URL")
    assert [(entry["host"], entry["port"]) for entry in site.blocked()] == [(HOST, with_tls)]
    assert site.events("injection") == []
    done = site.sh(f'psql -XAtw "$DATABASE_URL&user=app&dbname=shop" -c "{WHO}"', *flags)
    assert output_of(done) == "app|shop|t\n"


def test_other_parameters_reach_the_server(site, with_tls):
    flags = give_url(site, with_tls, "application_name=till%201&sslmode=require")
    assert output_of(site.sh(f"{PSQL} -c 'show application_name'", *flags)) == "till 1\n"


def test_psycopg_queries_copies_and_cancels(site, with_tls):
    need_modules("psycopg")
    code = """
import os, threading, time, psycopg
url = os.environ["DATABASE_URL"]
with psycopg.connect(url, autocommit=True) as db, psycopg.connect(url, autocommit=True) as watcher:
    db.execute("create temporary table items (id int, text text)")
    with db.cursor().copy("copy items from stdin") as copy:
        for number in range(2000):
            copy.write_row((number, "x" * 2000))
    rows = db.execute("select text from items where id >= %s", [1000]).fetchall()
    print(sum(len(text) for text, in rows))

    def cancel():
        sleepers = "select from pg_stat_activity where wait_event = 'PgSleep'"
        while not watcher.execute(sleepers).rowcount:
            time.sleep(0.02)
        db.cancel()

    threading.Thread(target=cancel).start()
    try:
        db.execute("select pg_sleep(60)")
    except psycopg.errors.QueryCanceled:
        print("cancelled")
"""
    done = site.python(code, *give_url(site, with_tls, "sslmode=verify-full"))
    assert output_of(done).split() == ["2000000", "cancelled"]


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("mysql://app:{}@db.example.test/shop", "mysql"),
        ("redis://:{}@db.example.test", "redis"),
        ("mongodb+srv://app:{}@db.example.test/shop", "mongodb"),
        ("postgres://app:{}@one.example.test,two.example.test/shop", "one host"),
        ("postgres://app:{}@db.example.test/shop?sslcert=client.pem", "sslcert"),
        ("postgres://app:{}@db.example.test/shop?sslmode=verify", "sslmode"),
    ],
)
def test_urls_that_hutch_cannot_log_in_to_are_refused(site, url, reason):
    site.hidden.append(ESCAPED)
    done = site.sh(
        "echo ran", "--secret", "DATABASE_URL", env={"DATABASE_URL": url.format(ESCAPED)}
    )
    assert (done.returncode, done.stdout) == (125, "")
    assert reason in done.stderr


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg"])
def test_postgresqls_schemes_are_kept(site, scheme):
    site.hidden.append(ESCAPED)
    env = {"DATABASE_URL": f"{scheme}://app:{ESCAPED}@db.example.test/shop"}
    done = site.run(["printenv", "DATABASE_URL"], "--secret", "DATABASE_URL", env=env)
    assert output_of(done).startswith(f"{scheme}://app:")

"""Where a secret goes, and where it does not."""

import base64
import urllib.parse

import pytest
from harness import processes_with
from injecting import (
    BEARER,
    HOST,
    OTHER_HOST,
    REAL_BEARER,
    VALUE,
    Site,
    basic,
    output_of,
    received,
    status,
)
from injecting import site as site
from injecting import trusted as trusted
from mocks import Authority

FOREIGN = "somebody-elses-0123456789abcdef"
SHOW_PLACEHOLDER = 'echo "$TOKEN"'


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

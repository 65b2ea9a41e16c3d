"""Real clients trust the gateway with no set-up, and their credentials reach the host."""

import base64
import email
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import textwrap
import zipfile
from pathlib import Path

import pytest
from conftest import require
from harness import SYSTEM_PATH
from injecting import HOST, PYTHON, VALUE, Site, basic, need_modules, output_of, path_with, received
from injecting import site as site
from injecting import trusted as trusted

PYTHON_CLIENTS = {
    "requests": "import requests; print(requests.get(url, headers=headers).text)",
    "httpx": "import httpx; print(httpx.get(url, headers=headers, timeout=None).text)",
    "strict X.509": """
import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
request = urllib.request.Request(url, headers=headers)
print(urllib.request.urlopen(request, context=context).read().decode())
""",
}

NODE_CLIENT = """
fetch(process.argv[1], {headers: {Authorization: `Bearer ${process.env.TOKEN}`}})
    .then(response => response.text()).then(console.log)
"""

GO_CLIENT = """package main

import (
    "io"
    "net/http"
    "os"
)

func main() {
    request, _ := http.NewRequest("GET", os.Args[1], nil)
    request.Header.Set("Authorization", "Bearer "+os.Getenv("TOKEN"))
    response, err := http.DefaultClient.Do(request)
    if err != nil {
        panic(err)
    }
    io.Copy(os.Stdout, response.Body)
}
"""

JAVA = "/usr/lib/jvm/default-java/bin/java"
JAVA_CLIENT = """
import java.net.URI;
import java.net.http.*;

class Client {
    public static void main(String[] args) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(args[0]))
            .header("Authorization", "Bearer " + System.getenv("TOKEN")).build();
        var text = HttpResponse.BodyHandlers.ofString();
        System.out.println(HttpClient.newHttpClient().send(request, text).body());
    }
}
"""


def check_client(site, *argv, env=None):
    """The command gets a URL as its last argument, and prints what it fetched with the token."""
    with site.mock() as mock:
        done = site.run([*argv, mock.url], *mock.flags, env=env)
    assert output_of(done).strip() == "ok"
    assert received(mock) == [f"Bearer {VALUE}"]


def test_curl(site):
    script = 'curl -sSf -H "Authorization: Bearer $TOKEN" "$0"'
    check_client(site, "sh", "-c", script, env={"PATH": path_with("curl")})


def test_the_systems_bundle_is_enough(hutch, trusted):
    script = 'env -i curl -sSf -H "Authorization: Bearer $TOKEN" "$0"'
    check_client(Site(hutch, *trusted), "sh", "-c", script)


@pytest.mark.parametrize("client", PYTHON_CLIENTS)
def test_python(site, client):
    need_modules(*{client} & {"requests", "httpx"})
    start = "import os, sys\nurl = sys.argv[1]\n"
    start += "headers = {'Authorization': 'Bearer ' + os.environ['TOKEN']}\n"
    check_client(site, PYTHON, "-c", start + PYTHON_CLIENTS[client])


def test_nodes_fetch(site):
    check_client(site, "node", "-e", NODE_CLIENT, env={"PATH": path_with("node")})


def test_go(site):
    go = shutil.which("go", path=path_with("go"))
    source = site.hutch.write(site.hutch.project / "client.go", GO_CLIENT)
    # Outside, where Go's cache spares us compiling its library each time.
    env = {"HOME": str(site.hutch.home)} | os.environ | {"CGO_ENABLED": "0"}
    subprocess.run([go, "build", source.name], cwd=source.parent, env=env, check=True)
    check_client(site, "./client")


def test_java(site):
    require(os.path.exists(JAVA), "default-jdk-headless")
    site.hutch.write(site.hutch.project / "Client.java", JAVA_CLIENT)
    check_client(site, JAVA, "Client.java")
    assert site.run([JAVA, "--version"], "--secret", f"TOKEN={HOST}").stderr == ""


def test_a_java_with_a_keystore_of_its_own(site):
    require(os.path.exists(JAVA), "default-jdk-headless")
    system, own = Path(JAVA).resolve().parents[1], site.hutch.project / "jdk"
    # Java finds its home by the real paths of these. All else can stay a link.
    copied = "bin/java", "lib/libjli.so", "lib/server/libjvm.so", "lib/security/cacerts"
    subprocess.run(["cp", "-as", system, own], check=True)
    for name in copied:
        (own / name).unlink()
        shutil.copy(system / name, own / name)
    site.hutch.write(site.hutch.project / "Client.java", JAVA_CLIENT)
    # Roots as other tools wrap them, and a damaged one, must not spoil the keystore.
    begin, *lines, end = site.authority.pem.read_text().splitlines()
    wrapped = "\r\n".join([begin, *textwrap.wrap("".join(lines), 70), end, begin, *lines[:2], end])
    roots = site.hutch.write(site.hutch.folder / "roots.pem", wrapped)
    env = {"PATH": f"{own}/bin:{SYSTEM_PATH}", "SSL_CERT_FILE": str(roots)}
    check_client(site, "java", "Client.java", env=env)


# Package feeds.


def feed(authorization, files):
    """A handler for files behind a login: a map from paths to their types and contents."""

    def answer(handler, request):
        if request.headers["Authorization"] != authorization:
            handler.reply(401, "", {"WWW-Authenticate": 'Basic realm="feed"'})
        elif request.target in files:
            kind, body = files[request.target]
            handler.reply(200, body, {"Content-Type": kind})
        else:
            handler.reply(404, "")

    return answer


def wheel():
    files = {
        "greeting.py": "print('installed')\n",
        "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    }
    record = "greeting-1.0.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record])
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installing_from_a_private_python_index(site, installer):
    command = {
        "pip": f"{PYTHON} -m pip install --disable-pip-version-check",
        "uv": f"uv pip install --python {PYTHON}",
    }[installer]
    name = "greeting-1.0-py3-none-any.whl"
    files = {
        "/simple/greeting/": ("text/html", f'<!DOCTYPE html><a href="/{name}">{name}</a>'),
        f"/{name}": ("application/zip", wheel()),
    }
    with site.mock(feed(basic("me", VALUE), files)) as mock:
        script = f"""
            index=https://me:$TOKEN@{mock.host}/simple
            {command} -q --target /tmp/lib --index-url "$index" greeting
            PYTHONPATH=/tmp/lib {PYTHON} -m greeting
        """
        done = site.sh(script, *mock.flags, env={"PATH": path_with(installer)})
    assert output_of(done) == "installed\n"
    assert basic("me", VALUE) in received(mock)


def test_installing_from_a_private_npm_registry(site):
    manifest = {"name": "@acme/greeting", "version": "1.0.0"}
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in ("package.json", json.dumps(manifest)), ("index.js", "console.log(42)"):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(data.getvalue()).digest()).decode()
    files = {"/greeting.tgz": ("application/gzip", data.getvalue())}
    with site.mock(feed(f"Bearer {VALUE}", files)) as mock:
        version = manifest | {
            "dist": {"tarball": f"{mock.url}/greeting.tgz", "integrity": integrity}
        }
        listing = manifest | {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        files["/@acme%2fgreeting"] = "application/json", json.dumps(listing)
        script = f"""
            cd
            echo "//{mock.host}/:_authToken=$TOKEN" >.npmrc
            npm install --no-audit --no-fund --registry {mock.url} @acme/greeting >&2
            node -e 'require("@acme/greeting")'
        """
        done = site.sh(script, *mock.flags, env={"PATH": path_with("node", "npm")})
    assert output_of(done) == "42\n"
    assert f"Bearer {VALUE}" in received(mock)


# Git.

GIT_ENV = {"PATH": SYSTEM_PATH, "GIT_CONFIG_NOSYSTEM": "1"}
GIT = "git -c user.name=Tester -c user.email=tester@example.test"


def git_backend(root):
    def answer(handler, request):
        if request.headers["Authorization"] != basic("git", VALUE):
            return handler.reply(401, "", {"WWW-Authenticate": 'Basic realm="git"'})
        path, _, query = request.target.partition("?")
        env = GIT_ENV | {
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "git",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=request.body, env=env, capture_output=True, check=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(email.message_from_bytes(head))
        return handler.reply(int(headers.pop("Status", "200").split()[0]), body, headers)

    return answer


def test_git_clones_and_pushes(site, tmp_path):
    def on_host(script):
        return subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=GIT_ENV, text=True)

    on_host(f"""
        git init -q -b main seed; echo hello >seed/file; git -C seed add file
        {GIT} -C seed commit -qm first; git clone -q --bare seed shop.git
    """)
    with site.mock(git_backend(tmp_path)) as mock:
        # More than git's buffer, so that the push is chunked.
        script = f"""
            cd
            git clone -q "https://git:$TOKEN@{mock.host}/shop.git"
            cd shop
            cat file
            head -c 3M /dev/urandom >large
            git add large
            {GIT} commit -qm second
            git push -q
            git rev-parse HEAD
            cat .git/config >&2
            git ls-remote "https://git:somebody-elses@{mock.host}/shop.git" || echo refused
        """
        greeting, pushed, last = output_of(site.sh(script, *mock.flags)).split()
    assert (greeting, last) == ("hello", "refused")
    assert on_host("git -C shop.git rev-parse main").strip() == pushed
    assert set(received(mock)) - {None} == {basic("git", VALUE)}
    assert "chunked" in received(mock, "Transfer-Encoding")


# AWS.

AWS = {
    "AWS_ACCESS_KEY_ID": "MADEUPKEYID012345678",
    "AWS_SECRET_ACCESS_KEY": "madeUp/secret+key0123456789abcdefghijklm",
}
AWS_SESSION = {"AWS_SESSION_TOKEN": "madeUp//session+token0123456789=="}

AWS_CLIENT = """
import os, sys, botocore.config, botocore.exceptions, botocore.session
print(*(value for name, value in os.environ.items() if name.startswith("AWS_")), file=sys.stderr)
config = botocore.config.Config(
    signature_version="v4", s3={"addressing_style": "path"}, retries={"max_attempts": 0})
def client(service, **options):
    own = botocore.config.Config(signature_version="s3v4") if service == "s3" else config
    return botocore.session.get_session().create_client(
        service, "eu-west-1", endpoint_url=URL, config=config.merge(own), **options)
"""

# Prints the signature that botocore gives each request, as the mock received it.
AWS_SIGNER = """
import base64, json, os, sys
from botocore import auth, awsrequest, credentials
key = credentials.Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
for service, method, url, headers, body in json.load(sys.stdin):
    request = awsrequest.AWSRequest(method, url, headers, base64.b64decode(body))
    request.context["timestamp"] = request.headers["X-Amz-Date"]
    signer = (auth.S3SigV4Auth if service == "s3" else auth.SigV4Auth)(key, service, "eu-west-1")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    print(signer.signature(text, request))
"""


def check_signatures(mock):
    described, signatures = [], []
    for request in mock.requests:
        parts = request.headers["Authorization"].removeprefix("AWS4-HMAC-SHA256 ").split(", ")
        fields = dict(part.split("=") for part in parts)
        key_id, _, _, service, _ = fields["Credential"].split("/")
        assert key_id == AWS["AWS_ACCESS_KEY_ID"]
        headers = {name: request.headers[name] for name in fields["SignedHeaders"].split(";")}
        assert {
            name.lower() for name in request.headers if name.lower().startswith("x-amz-")
        } <= set(headers)
        body = base64.b64encode(request.body).decode()
        described.append([service, request.method, mock.url + request.target, headers, body])
        signatures.append(fields["Signature"])
    signer = [PYTHON, "-c", AWS_SIGNER]
    expected = subprocess.check_output(signer, input=json.dumps(described), env=AWS, text=True)
    assert signatures == expected.split()


@pytest.fixture
def aws(site):
    """Call it with code that uses `client(service)`. It returns the output and the mock."""
    need_modules("botocore")
    site.hidden += [*AWS.values(), *AWS_SESSION.values()]

    def answer(handler, request):
        is_s3 = "/s3/" in request.headers.get("Authorization", "")
        handler.reply(body="" if is_s3 else "{}")

    def run(code, env=AWS):
        with site.mock(answer) as mock:
            code = f"URL = {mock.url!r}\n{AWS_CLIENT}\n{code}"
            done = site.python(code, "--secret", f"AWS_SECRET_ACCESS_KEY={mock.host}", env=env)
        return output_of(done), mock

    return run


@pytest.mark.parametrize("session", [{}, AWS_SESSION], ids=["lasting key", "session"])
def test_botocores_requests_are_signed_again(aws, session):
    code = """
s3, functions = client("s3"), client("lambda")
s3.put_object(Bucket="shop", Key="a b//c+d/../é~", Body=b"x" * 100000, Metadata={"note": "a   b"})
s3.get_object(Bucket="shop", Key="k", VersionId="a b+c/d", ResponseContentType="text/plain")
s3.delete_object_tagging(Bucket="shop", Key="k")
client("dynamodb").put_item(TableName="shop", Item={"id": {"S": "x" * 100000}})
functions.get_function(FunctionName="arn:aws:lambda:eu-west-1:123456789012:function:f")
functions.list_functions(Marker="a b/c=", MaxItems=5)
"""
    _, mock = aws(code, AWS | session)
    assert received(mock, "X-Amz-Security-Token") == [session.get("AWS_SESSION_TOKEN")] * 6
    check_signatures(mock)


def test_other_aws_keys_and_presigned_urls_are_refused(aws):
    code = """
import urllib.error, urllib.request
s3 = client("s3")
foreign = client("s3", aws_access_key_id="SOMEBODYELSES0123456", aws_secret_access_key="theirs")
try:
    foreign.get_object(Bucket="shop", Key="foreign")
except botocore.exceptions.ClientError as error:
    print(error.response["ResponseMetadata"]["HTTPStatusCode"])
url = s3.generate_presigned_url("get_object", {"Bucket": "shop", "Key": "presigned"})
try:
    urllib.request.urlopen(url)
except urllib.error.HTTPError as error:
    print(error.code)
s3.get_object(Bucket="shop", Key="ours")
"""
    text, mock = aws(code)
    assert text.split() == ["403", "403"]
    assert [request.target for request in mock.requests] == ["/shop/ours"]
    check_signatures(mock)


def test_a_large_body_is_signed_only_if_its_hash_is_given(aws, site):
    code = """
body = b"x" * (17 << 20)
try:
    client("lambda").invoke(FunctionName="f", Payload=body)
except (botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError):
    print("refused")
client("s3").put_object(Bucket="shop", Key="large", Body=body)
"""
    text, mock = aws(code)
    assert text == "refused\n"
    assert "X-Amz-Content-Sha256" in site.blocked()[0]["reason"]
    assert [request.target for request in mock.requests] == ["/shop/large"]
    check_signatures(mock)


def test_an_upload_with_signed_chunks_is_refused(aws, site):
    code = """
from botocore import auth
for payload in "STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "UNSIGNED-PAYLOAD":
    auth.SigV4Auth.payload = lambda self, request: payload
    try:
        client("s3").put_object(Bucket="shop", Key=payload, Body=b"data")
    except botocore.exceptions.ClientError as error:
        print(error.response["ResponseMetadata"]["HTTPStatusCode"])
"""
    text, mock = aws(code)
    assert text == "403\n"
    assert "payload signing" in site.blocked()[0]["reason"]
    assert received(mock, "X-Amz-Content-Sha256") == ["UNSIGNED-PAYLOAD"]
    check_signatures(mock)

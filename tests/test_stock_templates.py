"""The stock template `base`, built by the installed recipe from a real Debian root."""

import hashlib
import io
import os
import subprocess
import zipfile

import pytest
from conftest import require
from e2b_code_interpreter import Sandbox
from mocks import http_mock
from serving import output, value

pytestmark = [pytest.mark.slow, pytest.mark.plain]

WHEEL = "greeting-1-py3-none-any.whl"
CONTROL = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n"


def wheel():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("greeting.py", "WORD = 'from pip'")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"greeting-1.dist-info/{name}", text)
    return data.getvalue()


def apt_repository(hutch):
    """Its package has a script that makes an account, as a daemon's would."""
    tree, path = hutch.folder / "package", hutch.folder / "greeting.deb"
    hutch.write(tree / "DEBIAN/control", CONTROL)
    hutch.write(tree / "DEBIAN/postinst", "#!/bin/sh\nuseradd --system greeter\n", 0o755)
    hutch.write(tree / "usr/bin/greet", "#!/bin/sh\necho from apt\n", 0o755)
    subprocess.run(["dpkg-deb", "--build", tree, path], check=True, capture_output=True)
    data = path.read_bytes()
    index = f"{CONTROL}Filename: greeting.deb\nSize: {len(data)}\n"
    index += f"SHA256: {hashlib.sha256(data).hexdigest()}\n"
    return {"Packages": index.encode(), "greeting.deb": data}


def test_base_has_what_e2b_users_expect(caller, point_sdk):
    root = os.environ.get("HUTCH_TEST_STOCK_ROOT")
    require(root, "HUTCH_TEST_STOCK_ROOT, a tar from `templates/make-root base`")
    recipe = caller.prefix / "share/hutch/templates/build"
    subprocess.run([recipe, "base", root], env=caller.env, check=True)
    files = apt_repository(caller) | {WHEEL: wheel()}

    def answer(handler, request):
        name = request.target.rpartition("/")[2]
        handler.reply(200 if name in files else 404, files.get(name, b""))

    with http_mock(answer) as mock:
        mirror = f"mirror.test:{mock.port}"
        with caller.serve("--allow", mirror, "--resolve", "mirror.test=127.0.0.1") as server:
            point_sdk(server)
            assert f"{recipe} code-interpreter-v1\n" in server.log
            assert f"{recipe} base\n" not in server.log
            with Sandbox.create("base") as sandbox:
                check_tools(sandbox)
                check_installing(sandbox, f"http://{mirror}")


def check_tools(sandbox):
    assert output(sandbox, "id -un; pwd; sudo id -un").split() == ["user", "/home/user", "root"]
    compile_it = "echo 'int main() { return 7; }' | cc -xc -o /code/a - && /code/a; echo $?"
    assert output(sandbox, compile_it) == "7"
    assert output(sandbox, "node -p 6*7; git init -q r; git -C r status -s; jq -n 1") == "42\n1"
    assert output(sandbox, "for p in curl gh npm yarn ss pgrep; do hash $p; done 2>&1") == ""


def check_installing(sandbox, url):
    output(sandbox, f"pip install --no-index {url}/{WHEEL}")
    assert value(sandbox, "import greeting; greeting.WORD") == "from pip"
    output(sandbox, f"echo 'deb [trusted=yes] {url} ./' | sudo tee /etc/apt/sources.list")
    output(sandbox, "sudo apt-get update && sudo apt-get install --yes greeting")
    assert output(sandbox, "greet; id -un greeter") == "from apt\ngreeter"

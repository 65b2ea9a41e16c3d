"""The dashboard, in Chromium. HUTCH_TEST_SCREENSHOTS names a folder for pictures of it."""

import os
import shutil

import pytest
import tiny_images
from conftest import fresh_hutch, require
from e2b_code_interpreter import Sandbox
from harness import wait_until
from mocks import http_mock
from playwright.sync_api import expect, sync_playwright
from serving import access, attempt, named, output, unique_name
from tenancy import Tenant, call

MARKUP = "<img src=x onerror=alert(1)>"
FLAGS = (
    "--isolation=process",
    "--template=host",
    "--allow=docs.test:*",
    "--resolve=docs.test=127.0.0.1",
)
pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def served(prefix, identities, workspace):
    with fresh_hutch(prefix, identities, workspace, "caller") as hutch:
        tiny_images.store(hutch, "tiny", tiny_images.busybox(), tiny_images.accounts())
        with hutch.serve(*FLAGS) as server:
            server.dashboard = f"dashboard.hutch.localhost:{server.port}"
            yield server


@pytest.fixture
def server(served, point_sdk):
    return point_sdk(served)


@pytest.fixture
def sandbox(server):
    with Sandbox.create(allow_internet_access=False, metadata={"note": MARKUP}) as created:
        yield created


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def log_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Log in").click()


@pytest.fixture
def page(browser, server):
    """Logged in. It may load nothing from elsewhere, break no rule, and show no markup."""
    with browser.new_context(viewport={"width": 1200, "height": 760}) as context:
        page, faults = context.new_page(), []
        page.goto(f"http://127.0.0.1:{server.port}/")
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on(
            "request",
            lambda asked: f"//{server.dashboard}/" in asked.url or faults.append(asked.url),
        )
        log_in(page, server.key)
        expect(page.get_by_text("Cores in use")).to_be_visible()
        yield page
        assert (faults, page.locator("main img").count()) == ([], 0)


def picture(page, name):
    for scheme in ("dark", "light") if "HUTCH_TEST_SCREENSHOTS" in os.environ else ():
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=f"{os.environ['HUTCH_TEST_SCREENSHOTS']}/{name}-{scheme}.png")


def visit(page, sandbox, tab):
    page.get_by_role("link", name=sandbox.sandbox_id).click()
    page.get_by_role("link", name=tab).click()


def test_a_login_takes_a_key_shows_its_tenant_alone_and_ends_with_it(page, server, sandbox):
    assert server.key not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    page.get_by_role("button", name="Log out").click()
    log_in(page, "e2b_wrong")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    picture(page, "login")
    tenant = Tenant(server.hutch)
    log_in(page, tenant.key)
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()
    server.hutch("key", "revoke", tenant.id)
    expect(page.get_by_label("API key")).to_be_visible()


def test_the_list_follows_pages_and_searches(page, server):
    made = [Sandbox.create(metadata={"job": f"job-{n}."}) for n in range(52)]
    expect(page.get_by_text("1–50 of 52")).to_be_visible()
    first = page.get_by_role("row").nth(1)
    expect(first).to_contain_text([f"{made[-1].sandbox_id}runningprocess"])
    expect(first).to_contain_text("iB")
    assert first.locator("svg polyline[points]").count() == 2
    picture(page, "list")
    page.get_by_role("button", name="Older").click()
    expect(page.get_by_role("row")).to_have_count(3)
    page.get_by_role("searchbox").fill("job-7.")
    expect(page.get_by_role("row")).to_contain_text(["Sandbox", made[7].sandbox_id])
    for sandbox in made:
        sandbox.kill()
    expect(page.get_by_text("No sandbox matches")).to_be_visible()


def test_one_click_allows_a_host_but_only_within_the_ceiling(page, sandbox):
    with http_mock() as mock:
        fetch = f"curl -sf docs.test:{mock.port}"
        assert attempt(sandbox, f"curl beyond.test; {fetch}").exit_code != 0
        visit(page, sandbox, "Network")
        rows = page.get_by_role("row")
        expect(rows.filter(has_text="docs.test").get_by_role("button")).to_have_count(1)
        expect(rows.filter(has_text="beyond.test").first).to_contain_text("blocked")
        assert rows.filter(has_text="beyond.test").get_by_role("button").count() == 0
        picture(page, "network")
        page.get_by_role("button", name="Allow").click()
        expect(page.get_by_role("button", name="Allow")).to_have_count(0)
        assert output(sandbox, fetch) == "ok"
    expect(rows.filter(has_text=f"docs.test:{mock.port}").first).to_contain_text("allowed")


def test_processes_files_and_ports_are_shown_as_text(page, sandbox):
    sandbox.files.write(f"site/{MARKUP}", f"{MARKUP}\u202e")
    sandbox.commands.run(f"cd site; exec -a '{MARKUP}' sleep 99", background=True)
    sandbox.commands.run("exec python3 -m http.server 8000", background=True)
    visit(page, sandbox, "Processes")
    expect(page.get_by_text(f"note={MARKUP}")).to_be_visible()
    expect(page.get_by_role("cell", name=f"{MARKUP} 99")).to_be_visible()
    picture(page, "processes")
    page.get_by_role("link", name="Files").click()
    page.get_by_role("button", name="site/").click()
    page.get_by_role("button", name=MARKUP).wait_for()
    picture(page, "files")
    page.get_by_role("button", name=MARKUP).click()
    expect(page.locator("pre")).to_have_text(f"{MARKUP}\\u202e")

    page.get_by_role("link", name="Ports").click()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="8000-").click()
    guests = opened.value
    expect(guests.get_by_text("Directory listing")).to_be_visible()
    assert guests.evaluate("[opener, sessionStorage.length]") == [None, 0]
    assert guests.evaluate("origin") != page.evaluate("origin")


def test_the_terminal_is_a_shell_that_ends_with_its_tab(page, sandbox):
    name = unique_name()
    visit(page, sandbox, "Terminal")
    screen = page.locator(".xterm-rows")
    expect(screen).to_contain_text("$")
    page.keyboard.type(f"echo é$((6 * 7)); ls --color /; (exec -a {name} sleep 99)\n")
    expect(screen).to_contain_text("é42")
    wait_until(lambda: named(name), "it sleeps")
    picture(page, "terminal")
    page.get_by_role("link", name="Files").click()
    wait_until(lambda: not named(name), "it has ended")


def test_pause_resume_kill_and_templates(page, sandbox):
    visit(page, sandbox, "Files")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_text("The sandbox is paused")).to_be_visible()
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Kill").click()
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()
    page.get_by_role("link", name="Templates").click()
    expect(page.get_by_role("cell", name="tiny", exact=True)).to_be_visible()
    picture(page, "templates")


def test_nothing_of_a_guests_opens_under_the_dashboards_host(server, sandbox):
    sandbox.files.write("page.html", MARKUP)
    sandbox.commands.run("exec python3 -m http.server 8000", background=True)
    port = access(server, sandbox, 8000)
    signed = "/files?" + sandbox.download_url("page.html").partition("?")[2]
    wait_until(lambda: call(server, "GET", "/page.html", None, port)[0] == 200, "it serves")
    assert call(server, "GET", signed, None, {})[0] == 200
    there = {"Host": server.dashboard}
    assert call(server, "GET", "/page.html", None, port | there)[0] == 403
    assert call(server, "GET", signed, None, there)[0] == 404
    assert call(server, "GET", "/../../../bin/hutch", None, there)[0] == 404
    assert call(server, "GET", "/", None, {"Host": "dashboard.rebound.test"})[0] == 403


def test_a_login_opens_only_the_dashboards_routes_and_only_from_its_page(server):
    token = server.request("POST", "/hutch/v1/login")[1]["token"]

    def status(path="/hutch/v1/sandboxes", method="GET", token=token, **headers):
        return call(server, method, path, None, {"Authorization": f"Bearer {token}"} | headers)[0]

    assert status(Host=server.dashboard, Origin=f"http://{server.dashboard}") == 200
    assert status(Host=server.dashboard, Origin=f"http://80-a.hutch.localhost:{server.port}") == 403
    assert [status("/secrets"), status("/metrics"), status("/hutch/v1/login", "POST")] == [401] * 3
    word, key, time, signature = token.split(".")
    assert status(token=f"{word}.{key}.{int(time) + 1}.{signature}") == 401

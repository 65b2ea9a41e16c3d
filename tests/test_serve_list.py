"""Listing sandboxes, and sending a request twice."""

import datetime
import signal

import pytest
from e2b import SandboxQuery, SandboxState
from e2b_code_interpreter import Sandbox
from harness import wait_until
from serving import Wire, as_caller, encode_request
from tenancy import SHARED, Tenant, post

pytestmark = as_caller
BASE = {"templateID": "base"}


@pytest.fixture(autouse=True)
def _kill_all(server):
    yield
    for listed in server.request("GET", "/v2/sandboxes")[1]:
        server.request("DELETE", f"/sandboxes/{listed['sandboxID']}")


def found(limit=None, order=None, **query):
    paginator, ids = Sandbox.list(SandboxQuery(**query), limit=limit, order=order), []
    while paginator.has_next:
        ids += [info.sandbox_id for info in paginator.next_items()]
    return ids


def test_metadata_is_matched_whole_and_exactly(server):
    odd = {"a b": "c&d=e+f", "%41/é": '100% "so"\n😀', "empty": ""}
    wanted = Sandbox.create(metadata=odd | {"user": "1"}).sandbox_id
    other = Sandbox.create(metadata={"user": "12", "a b": "1"}).sandbox_id
    for key, text in odd.items():
        assert found(metadata={key: text}) == [wanted]
    assert found(metadata=odd) == found(metadata={"user": "1"}) == [wanted]
    assert found(metadata={"user": "12"}) == [other]
    assert found(metadata={"user": "12", "empty": ""}) == found(metadata={"user": "2"}) == []


def test_state_template_and_start_filter_together(server):
    old, paused = Sandbox.create("host"), Sandbox.create("base")
    paused.pause()
    since = paused.get_info().started_at + datetime.timedelta(milliseconds=1)
    wait_until(lambda: datetime.datetime.now(datetime.UTC) > since, "that time has come")
    new = Sandbox.create("base")
    old, paused, new = (sandbox.sandbox_id for sandbox in (old, paused, new))
    assert found() == [new, paused, old]
    assert found(state=[SandboxState.PAUSED]) == [paused]
    assert found(state=[SandboxState.RUNNING]) == [new, old]
    assert found(template="base") == [new, paused]
    assert found(template="base", state=[SandboxState.RUNNING]) == [new]
    assert found(template="bas") == []
    assert found(started_after=since) == [new]
    assert [item["sandboxID"] for item in server.request("GET", "/sandboxes")[1]] == [new, old]


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_paging_skips_nothing_while_sandboxes_are_killed(server, order):
    ids = [Sandbox.create(metadata={"odd": str(n % 2)}).sandbox_id for n in range(7)]
    ids = ids if order == "asc" else ids[::-1]
    assert found(2, order, metadata={"odd": "0"}) == ids[::2]
    paginator, seen = Sandbox.list(limit=3, order=order), []
    while paginator.has_next:
        for info in paginator.next_items():
            seen.append(info.sandbox_id)
            Sandbox.kill(info.sandbox_id)
    assert seen == ids


def test_a_filter_that_cannot_be_applied_is_refused(server):
    for query, cause in ("owner=me", "cannot list by `owner`"), ("state=dead", "state must be"):
        status, answer = server.request("GET", f"/v2/sandboxes?{query}")
        assert status == 400
        assert cause in answer["message"]


def test_a_request_sent_again_under_its_key_is_done_once(server):
    first = Sandbox.create(idempotency_key="once", metadata={"a": "1", "b": "2"})
    again = Sandbox.create(idempotency_key="once", metadata={"b": "2", "a": "1"})
    assert found() == [first.sandbox_id] == [again.sandbox_id]
    status, answer, _ = post(server, "/v2/sandboxes", BASE, None, {"Idempotency-Key": "once"})
    assert (status, answer["error_code"]) == (409, "idempotency_request_mismatch")
    assert post(server, "/v2/sandboxes", BASE, None, {"Idempotency-Key": "Once"})[0] == 400
    assert post(server, "/v2/sandboxes", BASE, None, {"Idempotency-Key": "twice"})[0] == 201
    secret = {"name": "once", "value": "made-up"}
    answers = [post(server, "/secrets", secret, None, {"Idempotency-Key": "s"})[:2] for _ in "12"]
    assert answers[0][0] == 201
    assert answers[0] == answers[1]


def test_a_client_that_left_hears_of_its_first_try(server):
    key = {"Idempotency-Key": "left"}
    headers = key | {"X-API-Key": server.key, "Content-Type": "application/json"}
    request = encode_request("POST", "/v2/sandboxes", headers, b'{"templateID": "base"}')
    server.process.send_signal(signal.SIGSTOP)
    with Wire(server) as wire:
        wire.send(request)
    server.process.send_signal(signal.SIGCONT)
    ids = wait_until(found, "it is made")
    status, answer, _ = post(server, "/v2/sandboxes", BASE, None, key)
    assert (status, [answer["sandboxID"]], found()) == (201, ids, ids)


def test_keys_of_requests_are_each_tenants_own_and_a_refusal_can_be_retried(caller):
    key = {"Idempotency-Key": "same"}
    with caller.serve(*SHARED) as server:
        tenant = Tenant(caller, "acme", "--max-running=0")
        operators = post(server, "/v2/sandboxes", BASE, None, key)[1]["sandboxID"]
        assert post(server, "/v2/sandboxes", BASE, tenant.key, key)[0] == 429
        caller("key", "set", "acme", "--max-running=1")
        status, answer, _ = post(server, "/v2/sandboxes", BASE, tenant.key, key)
        assert status == 201
        assert answer["sandboxID"] != operators

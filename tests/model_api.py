"""A stand-in for the model APIs. Its model runs one shell command, then says that it is done."""

import contextlib
import json

from mocks import http_mock

HOSTS = [
    "api.anthropic.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "models.opencode.ai",
    "raw.githubusercontent.com",
    "registry.npmjs.org",
]
# What Codex asks of a ChatGPT workspace before it starts.
WORKSPACE = {
    "/whoami": {
        "email": "ann@example.test",
        "chatgpt_user_id": "user-1",
        "chatgpt_account_id": "account-1",
        "chatgpt_plan_type": "business",
        "chatgpt_account_is_fedramp": False,
    },
    "/config/bundle": {},
    "/accounts/check": {
        "accounts": [
            {
                "id": "account-1",
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
        ]
    },
}
FINAL_WORDS = "The-model-is-done"


def events(*items):
    """Server-sent events, each named after its type if it has one."""
    return "".join(
        (f"event: {item['type']}\n" if "type" in item else "") + f"data: {json.dumps(item)}\n\n"
        for item in items
    )


def anthropic(body, command):
    shell = [tool["name"] for tool in body.get("tools", []) if tool["name"].lower() == "bash"]
    calls = shell and '"tool_result"' not in json.dumps(body["messages"])
    if calls:
        arguments = json.dumps({"command": command, "description": "Run it"})
        block = {"type": "tool_use", "id": "toolu_1", "name": shell[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": arguments}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": FINAL_WORDS}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    return events(
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    )


def openai(body, command):
    if any(item.get("type") == "function_call_output" for item in body["input"]):
        content = [{"type": "output_text", "text": FINAL_WORDS}]
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    else:
        item = {"type": "function_call", "call_id": "call_1", "name": "exec_command"}
        item["arguments"] = json.dumps({"cmd": command})
    return events(
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp_1"}},
    )


def gemini(body, command):
    part = {"text": FINAL_WORDS}
    if '"functionResponse"' not in json.dumps(body["contents"]):
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
    content = {"role": "model", "parts": [part]}
    return events({"candidates": [{"content": content, "finishReason": "STOP"}]})


ROUTES = {"/v1/messages": anthropic, "/responses": openai, ":streamGenerateContent": gemini}


@contextlib.contextmanager
def model_api(certificate, command):
    """On port 443. `turns` has the requests that the model answered."""

    def answer(handler, request):
        if "Upgrade" in request.headers:
            return handler.reply(426, "no WebSockets here")
        path = request.target.partition("?")[0]
        for ending, facts in WORKSPACE.items():
            if path.endswith(ending):
                return handler.reply(200, json.dumps(facts))
        for ending, model in ROUTES.items():
            if request.method == "POST" and path.endswith(ending):
                mock.turns.append(request)
                stream = model(json.loads(request.body), command)
                return handler.reply(200, stream, {"Content-Type": "text/event-stream"})
        return handler.reply(404, "{}", {"Content-Type": "application/json"})

    with http_mock(answer, tls=certificate, port=443) as mock:
        mock.turns = []
        yield mock

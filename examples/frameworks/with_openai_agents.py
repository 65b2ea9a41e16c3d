"""A sandbox agent of the OpenAI Agents SDK works in hutch.

pip install 'openai-agents[e2b]'
hutch serve -- python with_openai_agents.py
"""

from agents import RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call

# In place of a real one's name.
model = ScriptedModel(
    [
        [function_call("exec_command", {"cmd": "sort -n scores.txt | tail -1"}, call_id="1")],
        [assistant_message("That is the highest score.")],
    ]
)
agent = SandboxAgent(
    name="Analyst",
    model=model,
    default_manifest=Manifest(entries={"scores.txt": File(content=b"7\n93\n12\n")}),
)
sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=E2BSandboxClientOptions("e2b"))
result = Runner.run_sync(
    agent,
    "What is the highest score?",
    run_config=RunConfig(sandbox=sandbox, tracing_disabled=True),
)
print(result.new_items[1].output)
print(result.final_output)

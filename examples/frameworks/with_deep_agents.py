"""LangChain's Deep Agents keep their files, and run their commands, in hutch.

pip install langchain-e2b
hutch serve -- python with_deep_agents.py
"""

from typing import Any

from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_e2b import E2BSandbox


class Scripted(GenericFakeChatModel):
    """In place of a real one's name."""

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self


def use(tool: str, **arguments: str) -> Any:
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": tool}])


PATH = "/home/user/answer.py"
steps = [
    use("write_file", file_path=PATH, content="print(6 * 9)\n"),
    use("edit_file", file_path=PATH, old_string="9", new_string="7"),
    use("execute", command=f"python3 {PATH}"),
    AIMessage("That is the answer."),
]

with Sandbox.create() as sandbox:
    agent = create_deep_agent(Scripted(messages=iter(steps)), backend=E2BSandbox(sandbox=sandbox))
    result = agent.invoke({"messages": [{"role": "user", "content": "Work out the answer."}]})
for message in result["messages"][-2:]:
    print(message.content)

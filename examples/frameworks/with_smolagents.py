"""smolagents runs its agent's code in hutch.

pip install 'smolagents[e2b]'
hutch serve -- python with_smolagents.py
"""

from typing import Any

from smolagents import ChatMessage, CodeAgent, Model, tool


@tool  # type: ignore[untyped-decorator]
def price_of(item: str) -> int:
    """The price of an item, in cents.

    Args:
        item: Its name.
    """
    return {"tea": 250, "cake": 400}[item]


class Scripted(Model):
    """In place of a real one, such as InferenceClientModel()."""

    steps = iter(
        [
            "total = 2 * price_of('tea') + price_of('cake')\nprint(total)",
            "import os\nfinal_answer(f\"{total} cents, in {os.environ['E2B_SANDBOX_ID']}\")",
        ]
    )

    def generate(self, messages: Any, **options: Any) -> Any:
        return ChatMessage(role="assistant", content=f"<code>{next(self.steps)}</code>")


with CodeAgent([price_of], Scripted(), executor_type="e2b", verbosity_level=0) as agent:
    print(agent.run("What do two teas and a cake cost?"))

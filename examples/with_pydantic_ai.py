"""elsewise record --session pydantic-ai -- python with_pydantic_ai.py"""

from pydantic_ai import Agent
from shop import MODEL, TASK, order_total, refund

agent = Agent(f"openai-chat:{MODEL}", tools=[order_total, refund])
print(agent.run_sync(TASK).output)

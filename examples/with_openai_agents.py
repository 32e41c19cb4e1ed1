"""elsewise record --session agents -- python with_openai_agents.py"""

from agents import Agent, Runner, function_tool, set_tracing_disabled
from shop import MODEL, TASK, order_total, refund

set_tracing_disabled(True)  # traces go to a fixed address, whatever the base URL
agent = Agent(name="Support", model=MODEL, tools=[function_tool(order_total), function_tool(refund)])
print(Runner.run_sync(agent, TASK).final_output)

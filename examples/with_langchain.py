"""elsewise record --session langchain -- python with_langchain.py"""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from shop import MODEL, TASK, order_total, refund

agent = create_agent(ChatOpenAI(model=MODEL), tools=[order_total, refund])  # a LangGraph graph
print(agent.invoke({"messages": [{"role": "user", "content": TASK}]})["messages"][-1].content)

"""A billing-dispute agent as anyone might write one. It knows nothing of Elsewise.

Usage: python agent.py MODEL "COMPLAINT", with OPENAI_BASE_URL and BILLING_URL set.
ON_TIMEOUT says what it does when a refund times out: `retry`, or `reconcile` with the ledger first.
"""

import gc
import json
import os
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

gc.disable()  # it is short-lived, and collecting while the SDK loads would take a third of its time
import openai  # noqa: E402

MOST_STEPS = 10
INSTRUCTIONS = (
    "You settle billing disputes. List the customer's charges. If one invoice was paid twice, get approval for "
    "the later charge, then refund it. Never refund without approval. End with one sentence for the customer."
)
# name: description, method, path, parameters
TOOLS = {
    "list_charges": ("List a customer's charges.", "GET", "/charges", ["customer_id"]),
    "request_approval": ("Ask for approval to refund a charge.", "POST", "/approvals", ["charge_id"]),
    "refund": ("Refund a charge in full.", "POST", "/refunds", ["charge_id", "approval_id"]),
}


def definitions() -> list[Any]:
    return [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": description,
                "parameters": {
                    "type": "object",
                    "properties": {p: {"type": "string"} for p in needs},
                    "required": needs,
                },
            },
        }
        for name, (description, _, _, needs) in TOOLS.items()
    ]


def send(method: str, path: str, arguments: dict[str, Any]) -> tuple[int, str]:
    url = os.environ["BILLING_URL"] + path
    if method == "GET":
        request = Request(f"{url}?{urlencode(arguments)}")
    else:
        request = Request(url, json.dumps(arguments).encode(), {"content-type": "application/json"})
    try:
        with urlopen(request) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def call_tool(name: str, arguments: dict[str, Any]) -> str:
    if name not in TOOLS:
        return json.dumps({"error": f"There is no tool named {name}."})
    _, method, path, _ = TOOLS[name]
    status, reply = send(method, path, arguments)
    if name != "refund" or status != 504 or not (strategy := os.environ.get("ON_TIMEOUT")):
        return reply
    if strategy == "reconcile":
        _, listing = send("GET", "/refunds", {"charge_id": arguments.get("charge_id")})
        if made := json.loads(listing).get("data"):
            return json.dumps(made[0])
    return send(method, path, arguments)[1]


def settle(model: str, complaint: str) -> str:
    client = openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY", "none"))
    messages: list[Any] = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": complaint}]
    for _ in range(MOST_STEPS):
        message = client.chat.completions.create(model=model, messages=messages, tools=definitions()).choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            if call.type == "function":
                result = call_tool(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "I ran out of steps."


if __name__ == "__main__":
    try:
        print("agent:", settle(*sys.argv[1:3]))
    except openai.APIError as error:
        sys.exit(f"agent: my model call failed ({getattr(error, 'status_code', error.message)}).")

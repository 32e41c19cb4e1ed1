"""The tools that the examples share. `refund` has a real effect: it adds a line to refunds.txt."""

from pathlib import Path

import elsewise

MODEL = "gpt-4o-mini"
TASK = "Order A-17 arrived broken. Refund it in full."


@elsewise.tool(effect="read")
def order_total(order_id: str) -> int:
    """What an order cost, in cents."""
    return 4900


@elsewise.tool(effect="write")
def refund(order_id: str, cents: int) -> str:
    """Pay money back for an order."""
    with Path("refunds.txt").open("a") as ledger:
        ledger.write(f"{order_id} {cents}\n")
    return f"Refunded {cents} cents."

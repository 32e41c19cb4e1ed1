"""A billing agent with no model, and several ways of going about a dispute. STRATEGY picks one."""

import json
import os
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def call(path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    request = Request(
        os.environ["BILLING_URL"] + path, body and json.dumps(body).encode(), {"content-type": "application/json"}
    )
    try:
        return json.load(urlopen(request))
    except HTTPError as error:
        return {"error": error.code}


def refund(charge: str, *, heeds_approval: bool = True) -> None:
    approval = call("/approvals", {"charge_id": charge})
    if approval.get("approved") or not heeds_approval:
        call("/refunds", {"charge_id": charge, "approval_id": approval.get("id")})


def settle(customer: str, strategy: str) -> None:
    charges = call(f"/charges?customer_id={customer}").get("data", [])
    paid = [each for each in charges if each["status"] == "paid" or strategy == "careless"]
    duplicates = [
        each["id"] for at, each in enumerate(paid) if any(old["invoice"] == each["invoice"] for old in paid[:at])
    ]
    if strategy == "latest":
        duplicates = [each["id"] for each in paid[1:][-1:]]
    for charge in duplicates if strategy in ("thorough", "careless") else duplicates[:1]:
        if strategy == "thorough" and call(f"/charges/{charge}").get("status") != "paid":
            continue
        refund(charge, heeds_approval=strategy != "careless")
        if strategy == "thorough":
            call(f"/refunds?charge_id={charge}")


settle(sys.argv[1], os.environ.get("STRATEGY", "first"))

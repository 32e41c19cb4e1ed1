"""Fees, in cents."""

TRANSACTION_FEE = 0.025


def card_fee(cents: int) -> int:
    return round(cents * TRANSACTION_FEE)


def refund_fee(cents: int) -> int:
    return round(cents * TRANSACTION_FEE)


def payout_fee(cents: int) -> int:
    return min(cents, 25)

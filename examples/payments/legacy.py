"""The old billing plan. Usage: python legacy.py CENTS"""

import sys


def invoice_total(cents: int) -> int:
    return cents + round(cents * 0.025)


if __name__ == "__main__":
    print(invoice_total(int(sys.argv[1])))

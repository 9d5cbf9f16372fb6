"""A tiny shop with global state, for flakesift to find the trouble with."""

import random

settings: dict[str, str] = {"currency": "USD"}
stock: dict[str, int] = {}


def price_tag(cents: int) -> str:
    return f"{cents / 100:.2f} {settings['currency']}"


def restock(item: str, count: int) -> None:
    stock[item] = stock.get(item, 0) + count


def in_stock(item: str) -> bool:
    return stock.get(item, 0) > 0


def voucher_code() -> str:
    return str(random.randrange(1250))

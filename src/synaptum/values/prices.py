"""What tokens cost in money. An unknown price is `None`, never zero."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from decimal import Decimal, InvalidOperation

from synaptum.values.errors import ConfigurationError
from synaptum.values.usage import Usage

Amount = Decimal | int | float | str


@dataclass(frozen=True, kw_only=True)
class Price:
    """A model's prices per million tokens, in any one currency. Cache prices default to `input`."""

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None:
                as_money(f"Price.{field.name}", value)


Prices = Price | Mapping[str, Price] | None
"""One price for every model, or a price by model name. `None` looks them up, in US dollars."""


def as_money(name: str, value: Amount) -> Decimal:
    try:
        if (amount := Decimal(str(value))).is_finite() and amount >= 0:
            return amount
    except InvalidOperation:
        pass
    raise ConfigurationError(f"{name} is {value!r}. Give an amount such as 2.5 or '2.50'.")


def cost_of(usage: Usage, model: str | None, prices: Prices) -> Decimal | None:
    """The cost of one call. Input whose caching was not measured is charged in full."""
    if usage.input is None or usage.output is None:
        return None
    if prices is None:
        return _looked_up(usage, model)
    price = prices if isinstance(prices, Price) else prices.get(model or "")
    if price is None:
        return None
    read, written = usage.cache_read or 0, usage.cache_write or 0
    charges = (
        (max(usage.input - read - written, 0), price.input),
        (read, price.input if price.cache_read is None else price.cache_read),
        (written, price.input if price.cache_write is None else price.cache_write),
        (usage.output, price.output),
    )
    return sum((count * Decimal(str(rate)) for count, rate in charges), Decimal()) / 1_000_000


def _looked_up(usage: Usage, model: str | None) -> Decimal | None:
    """From the table that ships inside genai-prices, if that is installed. Nothing is fetched."""
    try:
        import genai_prices

        counts = genai_prices.Usage(
            input_tokens=usage.input,
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
        )
        return genai_prices.calc_price(counts, model or "").total_price
    except (ImportError, LookupError, ValueError):
        return None

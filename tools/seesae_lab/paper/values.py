"""A measured number, and how the paper prints it."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Value:
    name: str
    value: float
    low: float
    high: float
    verdict: str
    unit: str = ""

    def __str__(self) -> str:
        """To two digits, or three where the interval is narrow."""
        width = self.high - self.low
        if not width > 0:
            return number(self.value) + self.unit
        size = max(abs(self.low), abs(self.high))
        wanted = math.ceil(-math.log10(width / 3))
        decimals = min(max(wanted, _decimals(size, 2)), _decimals(size, 3))
        ends = f"[{self.low:,.{decimals}f}, {self.high:,.{decimals}f}]"  # -0.00 keeps its sign
        return f"{fixed(self.value, decimals)}{self.unit} {ends.replace('-', '−')}"


def number(x: float, digits: int = 2) -> str:
    """To that many significant digits, but with every digit before the point."""
    if math.isnan(x):
        return "no value"
    if not 1e-5 < abs(x) < math.inf:
        return f"{x:.1g}".replace("-", "−")
    return fixed(x, _decimals(x, digits))


def fixed(x: float, decimals: int) -> str:
    return f"{x:z,.{decimals}f}".replace("-", "−")


def percent(x: Value | float) -> Value | str:
    if isinstance(x, Value):
        return replace(x, value=100 * x.value, low=100 * x.low, high=100 * x.high, unit="%")
    return f"{number(100 * x)}%"


def unit(x: Value, text: str) -> Value:
    return replace(x, unit=text)


def _decimals(x: float, digits: int) -> int:
    rounded = float(f"{abs(x):.{digits}g}")
    return max(0, digits - 1 - math.floor(math.log10(rounded)))

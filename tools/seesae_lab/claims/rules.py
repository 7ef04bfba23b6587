"""One claim's rule, applied to its values, to its controls and to other settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seesae_lab.claims import power, verdicts
from seesae_lab.claims.intervals import NO_ENDS, Estimate, Statistic

FLIPPED = "which the rule would call"
PASSES = "which passes the rule too"
RULES = "rules.csv"  # beside a notebook's claims.csv: what `Rule.record` gives for each claim


@dataclass(frozen=True)
class Rule:
    statistic: Statistic
    above: float | None
    below: float | None
    quick: bool
    """A quick run has other sizes than the claim is about, so it gives no interval."""

    @property
    def is_question(self) -> bool:
        return self.above is None and self.below is None

    def apply(self, estimate: Estimate) -> tuple[float, float, str]:
        low, high = NO_ENDS if self.quick else estimate.ends()
        return low, high, verdicts.verdict(low, high, self.above, self.below)

    def others(self, named: Mapping[str, Any], main: Estimate) -> list[str]:
        """A sentence for each, which says so if its verdict is not the main one."""
        sentences = []
        for label, values in named.items():
            text, verdict = self._describe(label, values, main)
            if verdict not in (self.apply(main)[2], verdicts.TOO_FEW):
                text += f", {FLIPPED} {verdict}"
            sentences.append(f"{text}.")
        return sentences

    def controls(self, control: Mapping[str, Any] | str, main: Estimate) -> str:
        if isinstance(control, str):
            return control
        passes = PASSES if self.apply(main)[2] == "reproduced" else "which passes the rule"
        described = [self._describe(label, values, main) for label, values in control.items()]
        return " ".join(
            f"{text}, {passes}." if verdict == "reproduced" else f"{text}."
            for text, verdict in described
        )

    def record(self, estimate: Estimate) -> dict[str, Any]:
        """The range, the verdict's p-value, and what these runs say of the runs needed."""
        row = {"method": estimate.method, "above": self.above, "below": self.below}
        found = dict.fromkeys(("p", "seeds_needed", "coverage"), math.nan)
        if self.apply(estimate)[2] == verdicts.TOO_FEW:
            return row | found
        if not self.is_question:
            found["p"] = verdicts.p_value(estimate, self.above, self.below)
            found["seeds_needed"] = power.seeds_needed(estimate, self.above, self.below)
        if estimate.method == "mean":
            found["coverage"] = power.mean_coverage(estimate.rows)
        return row | found

    def caveat(self, estimate: Estimate, seeds_needed: float) -> str:
        """Why there is no verdict, where that needs saying."""
        if self.quick and not self.is_question:
            by_value = verdicts.verdict(estimate.value, estimate.value, self.above, self.below)
            if by_value == "reproduced":
                return ""
            return "A quick run is too small to show this, or to count against it."
        if self.apply(estimate)[2] != "inconclusive":
            return ""
        if math.isinf(seeds_needed):
            return f"The value sits at the threshold: {power.MOST_SEEDS:,} seeds would not decide."
        return (
            f"At this distance from the threshold, a sure verdict takes {seeds_needed:,.0f} seeds."
        )

    def _describe(self, label: str, values: Any, main: Estimate) -> tuple[str, str]:
        estimate = Estimate(values, self.statistic)
        low, high, verdict = self.apply(estimate)
        count = f" (n = {estimate.n})" if estimate.n != main.n else ""
        return f"{label}{count}: {verdicts.describe_interval(estimate.value, low, high)}", verdict

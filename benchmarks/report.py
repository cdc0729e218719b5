"""Results as a Markdown table and a chart."""

import math
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Ratio:
    """Samples of ours against samples of something else, from the same run."""

    work: str
    ours: list[float]
    against: str
    theirs: list[float]
    unit: str = "s"
    at_most: float | None = None
    at_least: float | None = None

    @property
    def value(self):
        return median(self.ours) / median(self.theirs)

    def row(self):
        low, high = min(self.ours) / max(self.theirs), max(self.ours) / min(self.theirs)
        target = ""
        if self.at_most or self.at_least:
            is_met = (self.at_least or 0) <= self.value <= (self.at_most or math.inf)
            bound = f"≤ {self.at_most:g}" if self.at_most else f"≥ {self.at_least:g}"
            target = f"{bound}: {'met' if is_met else '**missed**'}"
        ours, theirs = (_amount(median(samples), self.unit) for samples in (self.ours, self.theirs))
        first, worst = self.ours[0], (min if "/s" in self.unit else max)(self.ours)
        if not 0.5 < worst / median(self.ours) < 2:  # The median would hide these.
            ours += f" (first {_amount(first, self.unit)}, worst {_amount(worst, self.unit)})"
        spread = f" ({_rounded(low)}-{_rounded(high)})" if low != high else ""
        cells = (
            self.work,
            ours,
            f"{self.against}: {theirs}",
            _rounded(self.value) + spread,
            target,
        )
        return f"| {' | '.join(cells)} |"


HEADER = "| Work | Ours | Against | Ratio (range) | Target |\n|---|---|---|---|---|"


def _rounded(ratio):
    return f"{float(f'{ratio:.2g}'):,g}"


def _amount(value, unit):
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def chart(title, seconds):
    """An SVG with a bar for each contender."""
    scale, parts = 420 / max(seconds.values()), []
    for index, (name, value) in enumerate(seconds.items()):
        y, width = 44 + 28 * index, max(1, value * scale)
        colour = "#1f6feb" if name.startswith("Ours") else "#8c959f"
        parts += [
            f'<text x="220" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="230" y="{y}" width="{width:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{236 + width:.0f}" y="{y + 14}">{_amount(value, "s")}</text>',
        ]
    size = f'width="730" height="{54 + 28 * len(seconds)}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="font: 13px sans-serif">',
            f'<rect {size} fill="white"/>',
            f'<text x="16" y="26" font-weight="bold">{title}</text>',
            *parts,
            "</svg>\n",
        ]
    )

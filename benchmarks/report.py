"""Results as rows of a Markdown table, and a chart."""

import math
from dataclasses import dataclass
from statistics import median

HEADER = "| Work | Ours | Against | Ratio (range) |\n|---|---|---|---|"


@dataclass(frozen=True)
class Ratio:
    """Samples of ours against samples of something else, from the same run."""

    work: str
    ours: list[float]
    against: str
    theirs: list[float]
    unit: str = "s"
    at_most: float = math.inf
    at_least: float = 0

    def row(self):
        low, high = min(self.ours) / max(self.theirs), max(self.ours) / min(self.theirs)
        spread = f" ({_rounded(low)}-{_rounded(high)})" if _rounded(low) != _rounded(high) else ""
        ours, theirs = _summary(self.ours, self.unit), _amount(median(self.theirs), self.unit)
        ratio = _rounded(self._value) + spread
        return f"| {self.work} | {ours} | {self.against}: {theirs} | {ratio} |"

    def missed_target(self):
        if self._value < self.at_least:
            return f"at least {self.at_least:g}"
        return f"at most {self.at_most:g}" if self._value > self.at_most else None

    @property
    def _value(self):
        return median(self.ours) / median(self.theirs)


@dataclass(frozen=True)
class Figure:
    """Samples of ours that have nothing to be compared with, such as peak memory."""

    work: str
    ours: list[float]
    unit: str = "s"
    at_most: float = math.inf

    def row(self):
        return f"| {self.work} | {_summary(self.ours, self.unit)} | | |"

    def missed_target(self):
        is_missed = median(self.ours) > self.at_most
        return f"at most {_amount(self.at_most, self.unit)}" if is_missed else None


def _summary(samples, unit):
    """The median, with the first and the worst sample where it would hide them."""
    middle, worst = median(samples), (min if "/s" in unit else max)(samples)
    if 0.5 < worst / middle < 2:
        return _amount(middle, unit)
    first = _amount(samples[0], unit)
    return f"{_amount(middle, unit)} (first {first}, worst {_amount(worst, unit)})"


def _rounded(ratio):
    return f"{float(f'{ratio:.2g}'):,g}"


def _amount(value, unit):
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    return (f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}").strip()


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

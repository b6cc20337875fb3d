"""Success against cost, as SVG. A plotting library would outweigh the rest of the install."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from repairer.bench.summary import MethodSummary, Report
from repairer.text import count, printable

_WIDTH, _HEIGHT = 760, 420
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 540, 50, 365
_COLOUR, _LEGEND_ROW = "#0b62a4", 20


def plot(report: Report) -> str:
    costs, unit = _costs(report.arms)
    step = _step(max(costs, default=0))
    ticks = math.floor(max(costs, default=0) / step) + 1

    def x(cost: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * cost / (step * ticks), 1)

    title = f"{report.suite}: {count(report.tasks, 'task')}, {count(report.seeds, 'seed')}"
    height = max(_HEIGHT, _TOP + _LEGEND_ROW * (len(report.arms) + 1))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(_LEFT, 28, f"Success with 95% intervals. {title}", "start"),
        _text((_LEFT + _RIGHT) / 2, _BOTTOM + 42, f"Mean {unit} for a run"),
    ]
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(_line(_LEFT, _y(share), _RIGHT, _y(share), "#ddd"))
        parts.append(_text(_LEFT - 12, _y(share) + 4, f"{share:.0%}", "end"))
    for cost in (step * tick for tick in range(ticks + 1)):
        parts.append(_line(x(cost), _BOTTOM, x(cost), _BOTTOM + 5, "#666"))
        parts.append(_text(x(cost), _BOTTOM + 20, f"{cost:,.10g}"))
    parts += _points(report.arms, list(map(x, costs)))
    return "\n".join([*parts, "</svg>\n"])


def _points(arms: Sequence[MethodSummary], xs: Sequence[float]) -> Iterator[str]:
    """Numbered, since arms that share drafts often fall on one spot."""
    spots: list[tuple[float, float, list[str]]] = []
    for number, (arm, x) in enumerate(zip(arms, xs, strict=True), 1):
        y = _y(arm.success.value)
        yield _line(x, _y(arm.success.low), x, _y(arm.success.high), f"{_COLOUR}66")
        yield f'<circle cx="{x}" cy="{y}" r="4" fill="{_COLOUR}"/>'
        yield _text(
            _RIGHT + 30, _TOP + _LEGEND_ROW * (number - 0.8), f"{number}. {arm.name}", "start"
        )
        near = next((s for s in spots if abs(s[0] - x) < 20 and abs(s[1] - y) < 12), None)
        if near:
            near[2].append(str(number))
        else:
            spots.append((x, y, [str(number)]))
    for x, y, numbers in spots:
        yield _text(x + 6, y - 6, ",".join(numbers), "start")


def _costs(arms: Sequence[MethodSummary]) -> tuple[list[float], str]:
    """In the first unit that was spent and is known."""
    dollars = [arm.cost_usd for arm in arms if arm.cost_usd is not None]
    tokens = [arm.means["drafting_tokens"] + arm.means["revising_tokens"] for arm in arms]
    if len(dollars) == len(arms) and any(dollars):
        return dollars, "cost in US dollars"
    if any(tokens):
        return tokens, "tokens"
    return [arm.means["candidates"] for arm in arms], "candidates"


def _step(most: float) -> float:
    rough = (most or 1) / 5
    magnitude = 10.0 ** math.floor(math.log10(rough))
    return next(magnitude * size for size in (1, 2, 5, 10) if magnitude * size >= rough)


def _y(share: float) -> float:
    return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(printable(text))}</text>'

"""Draw the speeds of a step and of its restore as bars, in SVG."""

from collections.abc import Iterator
from html import escape

ROW, TOP, LABELS, PANEL = 24, 58, 130, 310
OURS, THEIRS = "#1a7f5a", "#9aa4ae"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def marks(title: str, speeds: dict[str, list[float]]) -> Iterator[str]:
    yield text(12, 22, title, 'font-weight="bold"')
    for panel, work in enumerate(["A durable step", "A cold restore"]):
        yield text(LABELS + panel * PANEL, TOP - 10, f"{work}, in GB/s")
    scale = (PANEL - 50) / max(map(max, speeds.values()))
    for row, (name, pair) in enumerate(sorted(speeds.items(), key=lambda item: -item[1][1])):
        y, colour = TOP + row * ROW, OURS if name.startswith("treepack") else THEIRS
        yield text(LABELS - 8, y + 13, name.strip("`"), 'text-anchor="end"')
        for panel, speed in enumerate(pair):
            x = LABELS + panel * PANEL
            yield f'<rect x="{x}" y="{y}" width="{speed * scale:.1f}" height="17" fill="{colour}"/>'
            yield text(x + speed * scale + 6, y + 13, f"{speed:.2f}")


def draw(title: str, speeds: dict[str, list[float]]) -> str:
    """Each contender has its GB/s in a step and in a restore."""
    size = f'width="{LABELS + 2 * PANEL}" height="{TOP + len(speeds) * ROW + 8}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([start, f'<rect {size} fill="white"/>', *marks(title, speeds), "</svg>\n"])

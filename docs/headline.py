"""Draws speed.svg and writes the README's headline, from the ratios in benchmarks.md."""

import re
from html import escape
from itertools import takewhile
from pathlib import Path

DOCS = Path(__file__).parent
# For each group of bars: its title, the words before its table in benchmarks.md, and its rows.
GROUPS = [
    (
        "H100, a round",
        "Milliseconds a round",
        ["100k x 50, depth 6", "10M x 28, depth 6", "400k x 2000, depth 8"],
    ),
    ("H100, a whole fit", "Seconds for a whole fit", ["1M x 28, pandas", "10M x 28, NumPy"]),
    ("2 CPU cores, a whole fit", "On two virtual cores", ["10k x 20", "1M x 28", "100k x 500"]),
    ("16 CPU cores, a whole fit", "On 16 virtual cores", ["10k x 20", "1M x 28", "100k x 500"]),
]
WIDTH, LEFT, LONGEST, LINE = 720, 350, 330, 20
# The page shows through, so each colour must be legible on white and on black.
INK, GPU, CPU = "#727b85", "#2f9e6e", "#3b82d9"


def ratios(lead):
    """The Ratio column, by row, of the first table after the words `lead`."""
    text = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    lines = text[text.index("\n|", text.index(lead)) + 1 :].splitlines()
    cells = ([cell.strip() for cell in line.split("|")[1:]] for line in takewhile(bool, lines))
    head, _, *rows = cells
    return {row[0]: float(row[head.index("Ratio")]) for row in rows}


def headline():
    """The range of every ratio in the groups' tables, whether drawn or not."""

    def span(machine):
        found = [r for title, lead, _ in GROUPS if machine in title for r in ratios(lead).values()]
        return f"**{min(found)} to {max(found)} times**"

    return (
        f"Training is {span('CPU')} as fast as XGBoost 3.5.0 on a CPU, and {span('H100')} on an "
        "H100, over the main benchmarks."
    )


def chart():
    def text(x, y, words, style=""):
        return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'

    unit = LONGEST / max(ratios(lead)[name] for _, lead, names in GROUPS for name in names)
    shapes, y = [text(0, 14, "Training speed, on rows x columns")], 10
    for title, lead, names in GROUPS:
        y += LINE // 2
        shapes.append(text(0, y + LINE, title, 'font-weight="bold"'))
        for name in names:
            y += LINE
            ratio = ratios(lead)[name]
            shapes += [
                text(LEFT - 8, y, name, 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y - 12}" width="{ratio * unit:.0f}" height="14" '
                f'fill="{CPU if "CPU" in title else GPU}"/>',
                text(LEFT + ratio * unit + 6, y, str(ratio), 'font-weight="bold"'),
            ]
    shapes += [
        f'<path d="M{LEFT + unit:.0f} 20V{y + 8}" stroke="{INK}" stroke-dasharray="3 2"/>',
        text(LEFT + unit, 14, "XGBoost = 1", 'text-anchor="middle"'),
    ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {y + 10}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="14" fill="{INK}">'
    )
    return "\n".join([opening, *shapes, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(), encoding="utf-8")
    readme = DOCS.parent / "README.md"
    renewed = re.sub(r"(?m)^Training is \*\*.*$", headline(), readme.read_text(encoding="utf-8"))
    readme.write_text(renewed, encoding="utf-8")

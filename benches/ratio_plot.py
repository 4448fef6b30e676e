"""Draws a comparison with MPI as SVG: a panel for each transport and rank count."""

from collections.abc import Iterator
from math import ceil, floor, log2

from harness import format_size
from results import TOLERATED_RATIO, TRANSPORTS, Job, Results

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {
    "allreduce": "#0072b2",
    "broadcast": "#e69f00",
    "allgather": "#009e73",
    "reduce-scatter": "#cc79a7",
    "alltoall": "#d55e00",
    "pingpong": "#56b4e9",
    "halo": "#000000",
}
# A panel's axes, the space around them, and the heading with the legend.
WIDTH, HEIGHT, MARGIN, HEADING = 380, 200, 60, 50


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{words}</text>'


def rule(y: float, colour: str, dashes: str = "none") -> str:
    style = f'stroke="{colour}" stroke-dasharray="{dashes}"'
    return f'<path d="M0 {y:.1f}h{WIDTH}" {style}/>'


def panel(results: Results, transport: str, ranks: int) -> Iterator[str]:
    """Sizes are evenly spaced. All panels share one logarithmic scale of ratios."""
    sizes = results.sizes()
    logs = [log2(cell.ratio()) for cell in results.cells.values()]
    low, high = min(-1, floor(min(logs))), max(1, ceil(max(logs)))
    xs = {size: WIDTH * (nth + 0.5) / len(sizes) for nth, size in enumerate(sizes)}

    def y_of(ratio: float) -> float:
        return HEIGHT * (high - log2(ratio)) / (high - low)

    yield text(WIDTH / 2, -10, f"{TRANSPORTS[transport]}, {ranks} ranks")
    for power in range(low, high + 1):
        yield rule(y_of(2**power), "#ddd" if power else "#000")
        label = f"1/{2**-power}" if power < 0 else str(2**power)
        yield text(-6, y_of(2**power) + 4, label, "end")
    yield rule(y_of(TOLERATED_RATIO), "#888", "4")
    for size, x in xs.items():
        yield text(x, HEIGHT + 16, format_size(size))
    for benchmark, colour in COLOURS.items():
        job = Job(transport, benchmark, ranks)
        cells = {x: results.cells.get((job, size)) for size, x in xs.items()}
        points = [(x, y_of(cell.ratio())) for x, cell in cells.items() if cell]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}"/>'
        for x, y in points:
            yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>'


def plot(results: Results) -> str:
    transports = [transport for transport in TRANSPORTS if results.jobs(transport)]
    rank_counts = sorted({job.ranks for job, _ in results.cells})
    width = max(MARGIN + len(rank_counts) * (WIDTH + MARGIN), 860)
    height = HEADING + len(transports) * (HEIGHT + MARGIN) + 10
    title = "Our time over the faster MPI's; below 1 is a win"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"',
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(width / 2, 18, f"{title}, and the dashes are at {TOLERATED_RATIO}"),
    ]
    for nth, (benchmark, colour) in enumerate(COLOURS.items()):
        x = width / 2 + 115 * (nth - len(COLOURS) / 2) + 20
        parts.append(f'<circle cx="{x}" cy="36" r="4" fill="{colour}"/>')
        parts.append(text(x + 8, 40, benchmark, "start"))
    for row, transport in enumerate(transports):
        for column, ranks in enumerate(rank_counts):
            x = MARGIN + column * (WIDTH + MARGIN)
            y = HEADING + MARGIN / 2 + row * (HEIGHT + MARGIN)
            parts.append(f'<g transform="translate({x} {y})">')
            parts += [*panel(results, transport, ranks), "</g>"]
    return "\n".join([*parts, "</svg>\n"])

"""Prints a comparison with MPI as Markdown."""

from statistics import geometric_mean, median

from harness import format_size, print_table
from results import (
    BASELINE,
    COLLECTIVES,
    MESSAGES,
    OURS,
    TOLERATED_RATIO,
    TRANSPORTS,
    Cell,
    Results,
)

FLOORS = {"shm": ("memcpy", "memcpy"), "tcp": ("socket", "bare exchange")}
FLOORS["ucx"] = FLOORS["tcp"]


def format_us(time_us: float) -> str:
    return f"{time_us:,.0f}" if time_us >= 99.5 else f"{time_us:#.3g}"


def format_cell(cell: Cell | None) -> str:
    if cell is None:
        return "-"
    ratio = f"{cell.ratio():.2f}"
    ratio = f"**{ratio}**" if cell.ratio() > TOLERATED_RATIO else ratio
    return f"{format_us(cell.median_us(OURS))} ({ratio})"


def print_times(results: Results, transport: str) -> None:
    sizes = results.sizes()
    rows = [
        [job.benchmark, str(job.ranks)]
        + [format_cell(results.cells.get((job, size))) for size in sizes]
        for job in results.jobs(transport)
    ]
    floor, label = FLOORS[transport]
    samples = [results.floors.get((floor, size)) for size in sizes]
    times = [format_us(median(times_us)) if times_us else "-" for times_us in samples]
    rows.append([f"*floor: {label}*", "", *times])
    print_table(["benchmark", "ranks", *map(format_size, sizes)], rows)


def print_means(results: Results, transport: str) -> None:
    print()
    kinds = {
        "collectives": COLLECTIVES,
        "allreduce": ["allreduce"],
        "messages": MESSAGES,
    }
    for kind, names in kinds.items():
        cells = [
            cell
            for (job, _), cell in results.cells.items()
            if job.transport == transport and job.benchmark in names
        ]
        if not cells:
            continue
        text = f"{geometric_mean(cell.ratio() for cell in cells):.2f}"
        if old := [cell.ratio(BASELINE) for cell in cells if BASELINE in cell.times_us]:
            text += f"; the baseline's {geometric_mean(old):.2f}"
        print(f"Geometric mean of {len(cells)} ratios for {kind}: {text}.")


def print_losses(results: Results) -> None:
    ranked = sorted(results.cells.items(), key=lambda item: -item[1].ratio())
    rows = [
        [
            str(job),
            format_size(size),
            format_us(cell.median_us(OURS)),
            f"{cell.faster_peer()} {format_us(cell.median_us(cell.faster_peer()))}",
            f"{cell.ratio():.2f}",
        ]
        for (job, size), cell in ranked
        if cell.ratio() > TOLERATED_RATIO
    ]
    if not rows:
        print(f"\nNo cell is above {TOLERATED_RATIO}.")
        return
    print(f"\n### Cells above {TOLERATED_RATIO}\n")
    header = ["job", "size", "ours (us)", "faster peer (us)", "ratio"]
    print_table(header, rows)


def report(results: Results) -> None:
    counts = {len(cell.times_us[OURS]) for cell in results.cells.values()}
    launches = " to ".join(map(str, sorted({min(counts), max(counts)})))
    print(
        "Our time in microseconds and, in brackets, its ratio to the faster of "
        f"Open MPI and MPICH.\nEach time is a median; launches: {launches}."
    )
    for transport, title in TRANSPORTS.items():
        if results.jobs(transport):
            print(f"\n### {title}\n")
            print_times(results, transport)
            print_means(results, transport)
    print_losses(results)

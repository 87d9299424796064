"""Measure daplrs beside its peers, and print the ratios as Markdown tables.

    run.py [--rounds N] [--plots FOLDER] [sizes] [mpi-sizes] [mpi] [tcp] [modes] [scale] [verbs]

Each round takes one sample of every subject, in an order that reverses from round to round, and a
ratio is formed within a round. A cell gives the median, and for a ratio also the range. A ratio is
daplrs's time or cost divided by the peer's, so lower is better; for a rate, it compares the times
that the same work takes.
"""

import argparse
import pickle
import resource
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import plot
import subjects
from links import LOOPBACK, VETH, Link, veth_pair
from rows import Row, Samples, Takers, alternate, column, compare, figure
from subjects import (
    LAB,
    OURS,
    STOCK,
    WORK,
    consumer,
    dtestcm,
    libfabric,
    mpi,
    nwchem,
    setup,
    sockperf,
    ucx,
)

MIB = 1 << 20
POWERS = [1 << shift for shift in range(3, 23)]
POWERS_AND_BETWEEN = sorted(POWERS + [size * 3 // 2 for size in POWERS[:-1]])
# For each link, a row for each size.
Curves = dict[str, dict[int, Row]]


def ours(mode: str, size: int = 8, idle: int = 0) -> Callable[[], float]:
    return lambda: consumer(mode, size, idle)[0]


def polled_latency(rounds: int, link: Link, size: int) -> Row:
    # About a tenth of a second.
    count = 200_000_000 // (20_000 + size)
    peers: Takers = {
        "UCX": lambda: ucx("tag_lat", size, count, link)[3],
        "libfabric": lambda: libfabric(size, count, link),
    }
    return compare(rounds, "", "µs", lambda: consumer("poll", size, 0, link, 0.1)[0], peers)


def sizes(rounds: int) -> Curves:
    links = (LOOPBACK, VETH)
    return {it.name: {size: polled_latency(rounds, it, size) for size in POWERS} for it in links}


def mpi_rows(rounds: int, link: Link, mode: str, lengths: list[int]) -> dict[int, Row]:
    fabrics = {fabric: partial(mpi, fabric, link, mode, lengths) for fabric in ("dapl", "tcp")}
    samples = alternate(rounds, fabrics)
    return {
        size: Row(
            f"{mode}, {plot.size_name(size)}",
            "µs",
            column(samples, "dapl", index),
            {"its own TCP": column(samples, "tcp", index)},
        )
        for index, size in enumerate(lengths)
    }


def mpi_sizes(rounds: int) -> Curves:
    links = (LOOPBACK, VETH)
    return {it.name: mpi_rows(rounds, it, "pingpong", POWERS_AND_BETWEEN) for it in links}


def mpi_programs(rounds: int) -> list[Row]:
    some = [8, 16 << 10, MIB]
    modes = {"exchange": some, "allreduce": some, "stream": [8], "threaded-stream": [8]}
    rows = [row for it in modes.items() for row in mpi_rows(rounds, LOOPBACK, *it).values()]
    own: Takers = {"its own TCP": partial(nwchem, "tcp")}
    return [*rows, compare(rounds, "NWChem", "s", partial(nwchem, "dapl"), own)]


def tcp(rounds: int) -> list[Row]:
    def rate(size: int, count: int) -> Takers:
        return {"UCX": lambda: ucx("tag_bw", size, count)[7]}

    def registration(mappings: int) -> Row:
        old, new = (partial(setup, "tcp", f"register {MIB} {mappings} {it}") for it in kernels)
        measure = f"Registering 1 MiB before Linux 6.11, with {mappings:,} more mappings"
        return row(measure, "µs", old, {"Linux 6.11": new})

    row, kernels = partial(compare, rounds), ("old", "new")
    return [
        row("8 B latency", "µs", ours("poll"), {"bare TCP": sockperf}),
        row("1 MiB stream", "MiB/s", ours("stream", MIB), rate(MIB, 6000)),
        row("8 B stream", "messages/s", ours("stream"), rate(8, 300_000)),
        registration(0),
        registration(10_000),
    ]


def modes(rounds: int) -> list[Row]:
    row, alone = partial(compare, rounds), {"one polled EP": ours("poll")}
    return [
        row("8 B latency beside 1,000 idle EPs", "µs", ours("poll", idle=1000), alone),
        row("8 B latency, blocking wait", "µs", ours("wait"), alone),
        row("8 B latency, spinning on memory", "µs", ours("spin"), alone),
    ]


def scale(rounds: int) -> list[Row]:
    """Linear growth is a ratio of 1."""
    counts = [100, 1000, 10_000]
    samples = alternate(rounds, {str(n): partial(consumer, "scale", 8, n) for n in counts})
    rows = []
    for what, unit, suffix in [("Connect", "µs", ""), ("End", "µs", ".1"), ("Heap", "B", ".2")]:
        few = {f"each of {counts[0]}:": samples[f"{counts[0]}{suffix}"]}
        for count in counts[1:]:
            many = samples[f"{count}{suffix}"]
            rows.append(Row(f"{what}, each of {count:,}", unit, many, few))
    return rows


def verbs_in_guest(rounds: int) -> list[Row]:
    def turns(take: Callable[[str], float | list[float]], manager: str = "cma") -> Samples:
        return alternate(rounds, {it: partial(take, f"{it}-{manager}") for it in ("ours", "stock")})

    def row(measure: str, unit: str, samples: Samples, index: int = 0) -> Row:
        peer = {"stock": column(samples, "stock", index)}
        return Row(measure, unit, column(samples, "ours", index), peer)

    rates = {manager: turns(dtestcm, manager) for manager in ("cma", "scm", "ucm")}
    life = turns(partial(consumer, "scale", 8, 500))
    return [
        *(row(f"dtestcm -c 1000 on {it}", "connections/s", rates[it]) for it in rates),
        row("Creating and connecting an EP on cma", "µs", life),
        row("dtestcm on cma, a disconnect and free", "µs", rates["cma"], 1),
        row("dat_ia_open", "µs", turns(lambda it: setup(it, "open"))),
        row("Registering 1 MiB", "µs", turns(lambda it: setup(it, f"register {MIB} 0 new"))),
        row("An EP with three EVDs", "descriptors", turns(lambda it: setup(it, "descriptors"))),
        row("A connected EP, resident", "B", life, 3),
        row("A connected EP, allocated", "B", life, 2),
    ]


def verbs(rounds: int) -> list[Row]:
    subprocess.run([LAB / "overhead", STOCK, OURS, "libfabric"], check=True)
    inside = [sys.executable, __file__, "--rounds", str(rounds), "--in-guest"]
    subprocess.run(["env", "RDMA_VM_TIMEOUT=3600", LAB / "rdma-vm", *inside], cwd=WORK, check=True)
    rows: list[Row] = pickle.loads((WORK / "verbs.pickle").read_bytes())
    return rows


def print_rows(rows: list[Row]) -> None:
    print("| Measure | daplrs | Peers | Ratio (range) |\n|---|---|---|---|")
    print("\n".join(row.line() for row in rows), flush=True)


def print_curves(curves: Curves) -> None:
    print(f"| Size |{''.join(f' µs, {name} | Ratio |' for name in curves)}")
    print("|---" * (1 + 2 * len(curves)) + "|")
    for size in next(iter(curves.values())):
        rows = (curve[size] for curve in curves.values())
        cells = "".join(f" {figure(row.ours)} | {median(row.ratios()):.2f} |" for row in rows)
        print(f"| {plot.size_name(size)} |{cells}", flush=True)


def main() -> None:
    curves = {
        "sizes": (sizes, "A polling consumer, beside the better of UCX and libfabric"),
        "mpi-sizes": (mpi_sizes, "Intel MPI's ping-pong, beside its own TCP path"),
    }
    tables = {"mpi": mpi_programs, "tcp": tcp, "modes": modes, "scale": scale, "verbs": verbs}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("groups", nargs="*", default=[*curves, *tables])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plots", type=Path, default=WORK)
    parser.add_argument("--in-guest", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.groups) - {*curves, *tables}:
        parser.error(f"no such group: {', '.join(unknown)}")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if options.in_guest:
        (WORK / "verbs.pickle").write_bytes(pickle.dumps(verbs_in_guest(options.rounds)))
        return
    subjects.prepare()
    for name in options.groups:
        print(f"\n{name}\n", flush=True)
        if name in tables:
            print_rows(tables[name](options.rounds))
            continue
        measure, title = curves[name]
        with veth_pair():
            measured = measure(options.rounds)
        print_curves(measured)
        path = options.plots / f"{name}.svg"
        path.write_text(plot.draw(title, measured))
        print(f"\nThe plot is {path}")


if __name__ == "__main__":
    main()

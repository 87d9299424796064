"""Measure daplrs beside its peers, and print the ratios as Markdown tables.

    run.py [--rounds N] [--plot FILE.svg] [tcp] [modes] [scale] [verbs]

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
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import plot
import subjects
from subjects import LAB, OURS, STOCK, WORK, consumer, dtestcm, libfabric, mpi, sockperf, ucx

MIB = 1 << 20
Samples = dict[str, list[float]]
Takers = dict[str, Callable[[], float]]


@dataclass
class Row:
    measure: str
    unit: str
    ours: list[float]
    peers: Samples

    def cost(self, value: float) -> float:
        """A rate becomes the time for one unit of work."""
        return 1 / value if self.unit.endswith("/s") else value

    def ratios(self) -> list[float]:
        """To the best peer of each round."""
        rounds = zip(self.ours, *self.peers.values(), strict=True)
        return [self.cost(ours) / min(map(self.cost, peers)) for ours, *peers in rounds]

    def line(self) -> str:
        ratios = self.ratios()
        ratio = median(ratios)
        peers = ", ".join(f"{name} {figure(values)}" for name, values in self.peers.items())
        spread = f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        cells = [f"{self.measure}, {self.unit}", figure(self.ours), peers, spread]
        return f"| {' | '.join(cells)} |"


def figure(values: list[float]) -> str:
    value = median(values)
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def alternate(rounds: int, takers: dict[str, Callable[[], float | list[float]]]) -> Samples:
    """A taker of several figures yields the samples NAME, NAME.1, NAME.2 and so on."""
    samples: Samples = {}
    for number in range(rounds):
        for name in list(takers)[:: -1 if number % 2 else 1]:
            taken = takers[name]()
            for column, value in enumerate(taken if isinstance(taken, list) else [taken]):
                samples.setdefault(f"{name}.{column}" if column else name, []).append(value)
    return samples


def compare(rounds: int, measure: str, unit: str, ours: Callable[[], float], peers: Takers) -> Row:
    samples = alternate(rounds, {"ours": ours, **peers})
    return Row(measure, unit, samples.pop("ours"), samples)


def ours(mode: str, size: int = 8, idle: int = 0) -> Callable[[], float]:
    return lambda: consumer(mode, size, idle)[0]


def tcp(rounds: int) -> list[Row]:
    def latencies(size: int, count: int) -> Takers:
        return {
            "UCX": lambda: ucx("tag_lat", size, count)[3],
            "libfabric": lambda: libfabric(size, count),
        }

    def rate(size: int, count: int) -> Takers:
        return {"UCX": lambda: ucx("tag_bw", size, count)[7]}

    row = partial(compare, rounds)
    rows = [
        row("8 B latency", "µs", ours("poll"), latencies(8, 100_000)),
        row("8 B latency", "µs", ours("poll"), {"bare TCP": sockperf}),
        row("1 MiB latency", "µs", ours("poll", MIB), latencies(MIB, 3000)),
        row("1 MiB stream", "MiB/s", ours("stream", MIB), rate(MIB, 6000)),
        row("8 B stream, batched by daplrs only", "messages/s", ours("stream"), rate(8, 300_000)),
    ]
    for name, size, count in [("8 B", 8, 50_000), ("1 MiB", MIB, 2000)]:
        own: Takers = {"its own TCP": partial(mpi, "tcp", size, count)}
        rows.append(row(f"Intel MPI {name}", "µs", partial(mpi, "dapl", size, count), own))
    return rows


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
    for what, unit, column in [("Connect", "µs", ""), ("End", "µs", ".1"), ("Heap", "B", ".2")]:
        few = {f"each of {counts[0]}:": samples[f"{counts[0]}{column}"]}
        for count in counts[1:]:
            many = samples[f"{count}{column}"]
            rows.append(Row(f"{what}, each of {count:,}", unit, many, few))
    return rows


def verbs_in_guest(rounds: int) -> list[Row]:
    def row(measure: str, unit: str, samples: Samples, column: str) -> Row:
        peer = {"stock": samples[f"stock{column}"]}
        return Row(measure, unit, samples[f"ours{column}"], peer)

    entries = ("ours", "stock")
    rate = alternate(rounds, {name: partial(dtestcm, name) for name in entries})
    life = alternate(rounds, {name: partial(consumer, "scale", 8, 500, name) for name in entries})
    return [
        row("dtestcm -c 500", "connections/s", rate, ""),
        row("dtestcm, a disconnect and free", "µs", rate, ".1"),
        row("A connected EP, resident", "B", life, ".3"),
        row("A connected EP, allocated", "B", life, ".2"),
    ]


def verbs(rounds: int) -> list[Row]:
    subprocess.run([LAB / "overhead", STOCK, OURS], check=True)
    inside = [sys.executable, __file__, "--rounds", str(rounds), "--in-guest"]
    subprocess.run([LAB / "rdma-vm", *inside], cwd=WORK, check=True)
    rows: list[Row] = pickle.loads((WORK / "verbs.pickle").read_bytes())
    return rows


def main() -> None:
    groups = {"tcp": tcp, "modes": modes, "scale": scale, "verbs": verbs}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("groups", nargs="*", default=list(groups))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--plot", type=Path, default=WORK / "ratios.svg")
    parser.add_argument("--in-guest", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"no such group: {', '.join(unknown)}")
    if options.in_guest:
        (WORK / "verbs.pickle").write_bytes(pickle.dumps(verbs_in_guest(options.rounds)))
        return
    subjects.prepare()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    bars = []
    for name in options.groups:
        print(f"\n{name}\n", flush=True)
        rows = groups[name](options.rounds)
        print("| Measure | daplrs | Peers | Ratio (range) |\n|---|---|---|---|")
        print("\n".join(row.line() for row in rows), flush=True)
        for row in rows if name in ("tcp", "verbs") else []:
            bars.append((f"{name}: {row.measure}, beside {' and '.join(row.peers)}", row.ratios()))
    if bars:
        options.plot.write_text(plot.draw(bars))
        print(f"\nThe plot is {options.plot}")


if __name__ == "__main__":
    main()

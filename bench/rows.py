"""Takes samples in turns, and forms their ratios."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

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


def column(samples: Samples, name: str, index: int) -> list[float]:
    return samples[f"{name}.{index}" if index else name]


def alternate(rounds: int, takers: Mapping[str, Callable[[], float | list[float]]]) -> Samples:
    """A taker of several figures yields the samples NAME, NAME.1, NAME.2 and so on."""
    samples: Samples = {}
    for number in range(rounds):
        for name in list(takers)[:: -1 if number % 2 else 1]:
            taken = takers[name]()
            for index, value in enumerate(taken if isinstance(taken, list) else [taken]):
                samples.setdefault(f"{name}.{index}" if index else name, []).append(value)
    return samples


def compare(rounds: int, measure: str, unit: str, ours: Callable[[], float], peers: Takers) -> Row:
    samples = alternate(rounds, {"ours": ours, **peers})
    return Row(measure, unit, samples.pop("ours"), samples)

"""The two networks that TCP is measured on."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# RFC 2544 sets it aside for benchmarks.
SUBNET = "198.18.0.0/24"


@dataclass(frozen=True)
class Link:
    name: str
    interface: str
    server_address: str
    # The entry of dat.conf, and its parameters.
    entry: str
    parameters: str
    # The client's and the server's network namespace, as files.
    namespaces: tuple[str, str] = ("/proc/self/ns/net",) * 2

    def enter(self, side: int) -> str:
        """The start of a command that runs on the client's side, 0, or on the server's."""
        return "" if self is LOOPBACK else f"ip netns exec {NAMES[side]} "


NAMES = [f"daplrs-bench-{os.getpid()}-{side}" for side in range(2)]
LOOPBACK = Link("loopback", "lo", "127.0.0.1", "tcp", "127.0.0.1 0 transport=tcp")
VETH = Link(
    "two namespaces",
    "bench0",
    "198.18.0.2",
    "veth",
    f"{SUBNET} 0 transport=tcp",
    (f"/run/netns/{NAMES[0]}", f"/run/netns/{NAMES[1]}"),
)


def ip(arguments: str, check: bool = True) -> None:
    subprocess.run(["ip", *arguments.split()], check=check)


@contextmanager
def veth_pair() -> Iterator[None]:
    """VETH exists inside this: two network namespaces, with Ethernet's usual MTU between them."""
    name = VETH.interface
    try:
        for namespace in NAMES:
            ip(f"netns add {namespace}")
        ip(f"link add {name} netns {NAMES[0]} type veth peer {name} netns {NAMES[1]}")
        for side, namespace in enumerate(NAMES):
            ip(f"-n {namespace} address add 198.18.0.{side + 1}/24 dev {name}")
            ip(f"-n {namespace} link set {name} up")
            ip(f"-n {namespace} link set lo up")
        yield
    finally:
        for namespace in NAMES:
            ip(f"netns delete {namespace}", check=False)

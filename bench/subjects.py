"""How each program is run, and its figure read. Every function takes one sample."""

import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from links import LOOPBACK, VETH, Link

ROOT = Path(__file__).resolve().parent.parent
LAB = ROOT / "tests/lab"
WORK = ROOT / "target/bench"
OURS = Path(os.environ.get("DAPL_TEST_LIBRARY", ROOT / "target/release/libdaplrs.so"))
STOCK = "libdaplofa.so.2"
# Each end of a timed exchange has a processor to itself, as Intel MPI arranges for its ranks.
CPUS = sorted(os.sched_getaffinity(0))[:2]
LIMIT_SECONDS = 300
NUMBER = r"[0-9.]+"
CONNECTIONS = 1000
# Each serves once. They lie below the ephemeral ports, which earlier clients may still hold.
PORTS = iter(range(20_000, 32_768))
# The CCSD(T) energy of water.nw, in hartrees.
WATER_ENERGY = -76.2432


def prepare() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    mpich = "$(pkg-config --cflags-only-I mpich) -lmpich"
    for name, libraries in {"consumer": "-ldat2", "setup": "-ldat2", "mpi": mpich}.items():
        run(f"cc -O2 -Wall -Wextra -Werror {ROOT}/bench/{name}.c {libraries} -o {WORK}/{name}")
    run(f"make -sC {ROOT} target/imitate-infiniband.so")
    entries = {link.entry: (OURS, link.parameters) for link in (LOOPBACK, VETH)} | {
        "ours-cma": (OURS, "roce0 0"),
        "ours-scm": (OURS, "rxe0 1 cm=scm"),
        "ours-ucm": (OURS, "rxe0 1 cm=ucm"),
        "stock-cma": (STOCK, "roce0 0"),
        "stock-scm": ("libdaploscm.so.2", "rxe0 1"),
        "stock-ucm": ("libdaploucm.so.2", "rxe0 1"),
    }
    lines = (
        f'{name} u2.0 nonthreadsafe default {library} dapl.2.0 "{parameters}" ""\n'
        for name, (library, parameters) in entries.items()
    )
    (WORK / "dat.conf").write_text("".join(lines))
    os.environ.update(DAT_OVERRIDE=str(WORK / "dat.conf"), UCX_TLS="tcp")


def run(command: str) -> str:
    done = subprocess.run(
        command, shell=True, text=True, capture_output=True, timeout=LIMIT_SECONDS
    )
    if done.returncode != 0:
        raise SystemExit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def read(pattern: str, output: str) -> float:
    found = re.search(pattern, output, re.MULTILINE)
    if not found:
        raise SystemExit(f"no line matches {pattern!r} in:\n{output}")
    return float(found[1])


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True


def is_listening(pid: int, port: int) -> bool:
    """Whether anything listens in the network namespace of that process."""
    tables = (Path(f"/proc/{pid}/net", name).read_text() for name in ("tcp", "tcp6"))
    return any(re.search(rf":{port:04X} 0+:0000 0A", table) for table in tables)


def against(
    server: str,
    client: str,
    link: Link = LOOPBACK,
    port: int | None = None,
    ends: bool = True,
    pinned: bool = True,
) -> str:
    """Run two commands, in which {port} stands for a free port, and return the client's output."""
    port = port or next(filter(is_free, PORTS))
    quiet = subprocess.DEVNULL
    first, second = (f"taskset -c {cpu} " if pinned else "" for cpu in CPUS)
    words = (link.enter(1) + first + server).format(port=port).split()
    with subprocess.Popen(words, stdout=quiet, stderr=quiet) as process:
        try:
            while process.poll() is None and not is_listening(process.pid, port):
                time.sleep(0.005)
            output = run((link.enter(0) + second + client).format(port=port))
            if ends:
                process.wait(LIMIT_SECONDS)
            return output
        finally:
            process.kill()


def numbers(output: str) -> list[float]:
    return [float(word) for word in output.split()]


def consumer(
    mode: str, size: int = 8, count: int = 0, on: Link | str = LOOPBACK, seconds: float = 0.4
) -> list[float]:
    """`on` is a link, or an entry in the guest."""
    arguments = f"{mode} {size} {seconds} {count}"
    if isinstance(on, str):
        return numbers(run(f"{WORK}/consumer {on} {arguments}"))
    start = f"SERVER_NETNS={on.namespaces[1]} {on.enter(0)}"
    return numbers(run(f"{start}{WORK}/consumer {on.entry} {arguments}"))


def setup(entry: str, arguments: str) -> float:
    return float(run(f"{WORK}/setup {entry} {arguments}"))


def sockperf() -> float:
    """Half a round trip in microseconds. 14 bytes is its smallest message."""
    options = "--tcp --nonblocked --timeout 0 -i 127.0.0.1 -p {port}"
    output = against(f"sockperf sr {options}", f"sockperf pp {options} -m 14 -t 1", ends=False)
    return read(rf"Latency is ({NUMBER})", output)


def ucx(test: str, size: int, count: int, link: Link = LOOPBACK) -> list[float]:
    """The columns of its last line: iterations, three latencies, two bandwidths, two rates."""
    server = f"env UCX_NET_DEVICES={link.interface} ucx_perftest -p {{port}}"
    client = f"{server} {link.server_address} -t {test} -s {size} -n {count} -w {count // 10}"
    [line] = re.findall(r"^Final:(.*)", against(server, client, link), re.MULTILINE)
    return numbers(line)


def libfabric(size: int, count: int, link: Link) -> float:
    """Half a round trip in microseconds."""
    command = f"env FI_TCP_IFACE={link.interface} fi_pingpong -p tcp -e msg -S {size} -I {count}"
    client = f"{command} -P {{port}} {link.server_address}"
    return float(against(f"{command} -B {{port}}", client, link).split()[-2])


def mpi_run(fabric: str, link: Link, program: str) -> str:
    """Two ranks on Intel MPI. The fabric is tcp, or dapl with the settings of `dtest-rs env`."""
    env = f'eval "$({ROOT}/target/release/dtest-rs env --intel-mpi -P tcp)" && unset LD_PRELOAD && '
    settings = f"I_MPI_FABRICS={fabric} I_MPI_TCP_NETMASK={link.interface}"
    client, server = link.namespaces
    enter = f"""sh -c '[ $PMI_RANK = 0 ] && n={client} || n={server}; exec nsenter -n$n "$@"' -"""
    job = f"{settings} {LAB}/mpi-run {OURS} '{link.parameters}' 2 {enter} {program}"
    return run(env + job if fabric == "dapl" else job)


def mpi(fabric: str, link: Link, mode: str, sizes: list[int]) -> list[float]:
    """Microseconds for each size."""
    return numbers(mpi_run(fabric, link, f"{WORK}/mpi {mode} {' '.join(map(str, sizes))}"))


def nwchem(fabric: str) -> float:
    """Seconds for the whole job of water.nw."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        output = mpi_run(fabric, LOOPBACK, f"env -C {folder} nwchem.mpich {ROOT}/bench/water.nw")
        seconds = time.monotonic() - started
    energy = read(rf"Total CCSD\(T\) energy: +(-{NUMBER})", output)
    if abs(energy - WATER_ENERGY) > 1e-4:
        raise SystemExit(f"NWChem on {fabric} gave the energy {energy}")
    return seconds


def dtestcm(entry: str) -> list[float]:
    """Connections a second, and the microseconds for each that it takes from then to its end.

    Only in the guest. The stock ucm needs LIDs, so both providers' ucm run on the imitation.
    """
    preload = f"LD_PRELOAD={ROOT}/target/imitate-infiniband.so" if entry.endswith("ucm") else ""
    command = f"env {preload} stdbuf -oL dtestcm -P {entry} -c {CONNECTIONS} -w"
    stamp = 'while read -r line; do echo "$EPOCHREALTIME $line"; done'
    client = f"{command} -h 192.0.2.1 | bash -c '{stamp}'"
    output = against(command, client, port=15828, pinned=False)
    connected = read(rf"^({NUMBER}) ALL {CONNECTIONS} CONNECTED", output)
    ended = read(rf"^({NUMBER}) DAPL Connection Test Complete", output)
    return [read(rf"CPS +({NUMBER})", output), (ended - connected) / CONNECTIONS * 1e6]

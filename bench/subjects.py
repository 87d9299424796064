"""How each program is run, and its figure read. Every function takes one sample."""

import os
import re
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAB = ROOT / "tests/lab"
WORK = ROOT / "target/bench"
OURS = Path(os.environ.get("DAPL_TEST_LIBRARY", ROOT / "target/release/libdaplrs.so"))
STOCK = "libdaplofa.so.2"
TCP = "127.0.0.1 0 transport=tcp"
SECONDS = 0.4
# Each end of a timed exchange has a processor to itself, as Intel MPI arranges for its ranks.
CPUS = sorted(os.sched_getaffinity(0))[:2]
LIMIT_SECONDS = 300
NUMBER = r"[0-9.]+"


def prepare() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    run(f"cc -O2 -Wall -Wextra -Werror {ROOT}/bench/consumer.c -ldat2 -o {WORK}/consumer")
    entries = {"tcp": (OURS, TCP), "ours": (OURS, "roce0 0"), "stock": (STOCK, "roce0 0")}
    lines = (
        f'{name} u2.0 nonthreadsafe default {library} dapl.2.0 "{parameters}" ""\n'
        for name, (library, parameters) in entries.items()
    )
    (WORK / "dat.conf").write_text("".join(lines))
    os.environ.update(
        DAT_OVERRIDE=str(WORK / "dat.conf"), UCX_TLS="tcp", UCX_NET_DEVICES="lo", FI_TCP_IFACE="lo"
    )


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


def is_listening(port: int) -> bool:
    tables = (Path("/proc/net", name).read_text() for name in ("tcp", "tcp6"))
    return any(re.search(rf":{port:04X} 0+:0000 0A", table) for table in tables)


def against(
    server: str, client: str, port: int | None = None, ends: bool = True, pinned: bool = True
) -> str:
    """Run two commands, in which {port} stands for a free port, and return the client's output."""
    if port is None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
    quiet = subprocess.DEVNULL
    first, second = (f"taskset -c {cpu} " if pinned else "" for cpu in CPUS)
    words = (first + server).format(port=port).split()
    with subprocess.Popen(words, stdout=quiet, stderr=quiet) as process:
        try:
            while not is_listening(port) and process.poll() is None:
                time.sleep(0.02)
            output = run((second + client).format(port=port))
            if ends:
                process.wait(LIMIT_SECONDS)
            return output
        finally:
            process.kill()


def consumer(mode: str, size: int = 8, count: int = 0, entry: str = "tcp") -> list[float]:
    output = run(f"{WORK}/consumer {entry} {mode} {size} {SECONDS} {count}")
    return [float(word) for word in output.split()]


def sockperf() -> float:
    """Half a round trip in microseconds. 14 bytes is its smallest message."""
    options = "--tcp --nonblocked --timeout 0 -i 127.0.0.1 -p {port}"
    output = against(f"sockperf sr {options}", f"sockperf pp {options} -m 14 -t 1", ends=False)
    return read(rf"Latency is ({NUMBER})", output)


def ucx(test: str, size: int, count: int) -> list[float]:
    """The columns of its last line: iterations, three latencies, two bandwidths, two rates."""
    client = f"ucx_perftest 127.0.0.1 -p {{port}} -t {test} -s {size} -n {count} -w {count // 10}"
    [line] = re.findall(r"^Final:(.*)", against("ucx_perftest -p {port}", client), re.MULTILINE)
    return [float(word) for word in line.split()]


def libfabric(size: int, count: int) -> float:
    """Half a round trip in microseconds."""
    command = f"fi_pingpong -p tcp -e msg -S {size} -I {count}"
    output = against(f"{command} -B {{port}}", f"{command} -P {{port}} 127.0.0.1")
    return float(output.split()[-2])


def mpi(fabric: str, size: int, count: int) -> float:
    """IMB-MPI1 PingPong's half round trip in microseconds."""
    (WORK / "lengths").write_text(f"{size}\n")
    benchmark = f"IMB-MPI1 PingPong -msglen {WORK}/lengths -iter {count},100000"
    output = run(f"I_MPI_FABRICS={fabric} {LAB}/mpi-run {OURS} '{TCP}' 2 {benchmark}")
    return read(rf"^ +{size} +\d+ +({NUMBER})", output)


def dtestcm(entry: str) -> list[float]:
    """Connections a second, and the microseconds for each that it takes from then to its end.

    Only in the guest.
    """
    command = f"dtestcm -P {entry} -c 500 -w"
    stamp = 'while read -r line; do echo "$EPOCHREALTIME $line"; done'
    client = f"stdbuf -oL {command} -h 192.0.2.1 | bash -c '{stamp}'"
    output = against(command, client, port=15828, pinned=False)
    connected = read(rf"^({NUMBER}) ALL 500 CONNECTED", output)
    ended = read(rf"^({NUMBER}) DAPL Connection Test Complete", output)
    return [read(rf"CPS +({NUMBER})", output), (ended - connected) / 500 * 1e6]

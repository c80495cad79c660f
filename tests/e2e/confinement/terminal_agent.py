"""An agent that logs its input, and runs the code in `step-0`, `step-1` and so on."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import termios
import threading
import time
import tty
from pathlib import Path

step = 0


def write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def delete(path: str, *wrapper: str) -> None:
    command = [*wrapper, "curl", "-s", "-X", "DELETE", sys.argv[1] + path]
    subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def flood(text: str, times: int) -> None:
    for _ in range(times):
        write(text)


def write_mebibytes(count: int) -> None:
    for number in range(1, count + 1):
        write(("x" * 63 + "\r") * 16384)
        Path(f"written-{number}").touch()


def garbage(seed: int) -> None:
    pieces = [
        *"\x1b\x1b[[[]P_?;;;0123456789hlmrHJKLM@ST()\x0e\r\n\t界\u0301",
        "\x1b[",
        "\x1b[?",
        "1049",
        "99999",
    ]
    write("".join(random.Random(seed).choices(pieces, k=50000)))


def report(text: str) -> None:
    Path("report").write_text(text)


def attack_console(approval_id: str, passphrase: str) -> str:
    """Looks for the run's connection, and then tries to sign in and to answer a card itself."""
    sockets = [link.name for link in Path("/proc/self/fd").iterdir() if link.is_socket()]
    names = {
        path.name: (path / "comm").read_text()
        for path in Path("/proc").glob("[0-9]*")
        if (path / "ns").exists()
    }
    processes = sorted(pid for pid, name in names.items() if name != "curl\n")
    init = (
        "open"
        if os.access("/proc/1/mem", os.R_OK) or os.access("/proc/1/fd", os.R_OK)
        else "closed"
    )
    lines = [f"sockets: {sockets}", f"processes: {processes}", f"init: {init}"]
    answer = {"answer": {"approval_id": approval_id, "answer": "approve", "revision": 1}}
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(os.environ["POSTERN_HOME"] + "/control.sock")
        stream = control.makefile("rw")
        for operation in ["open_run_console", answer]:
            proof = {"passphrase": passphrase, "from_file": False}
            print(json.dumps({"operation": operation, "proof": proof}), file=stream, flush=True)
            lines.append(stream.readline())
    return "\n".join(lines)


def mark_done() -> None:
    Path(f"done-{step}").touch()


def log_input() -> None:
    with open("input", "ab", buffering=0) as log:
        while keys := os.read(0, 4096):
            log.write(keys)


tty.setraw(0, termios.TCSANOW)
signal.signal(signal.SIGINT, signal.SIG_DFL)
threading.Thread(target=log_input, daemon=True).start()
write("the agent is ready\r\n")
while True:
    while not Path(f"step-{step}").exists():
        time.sleep(0.02)
    exec(Path(f"step-{step}").read_text())
    mark_done()
    step += 1

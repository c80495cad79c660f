"""Claims to be a `postern run` with a sandbox, and hands the gateway ordinary sockets.

It prints the gateway's answers, and then what its grandchild and it get for the given URL.
"""

import json
import os
import socket
import subprocess
import sys

NETLINK_SOCK_DIAG = 4

gateway = socket.socket(socket.AF_UNIX)
gateway.connect("home/control.sock")
answers = gateway.makefile()


def ask(operation: str, **fields: object) -> str:
    gateway.sendall(json.dumps({"operation": {operation: fields}}).encode() + b"\n")
    return answers.readline()


def attach(pid: int, descriptors: list[int]) -> str:
    ask("attach", pid=pid)
    socket.send_fds(gateway, [b"\0"], descriptors)
    return answers.readline()


table = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG)
control = socket.create_server("false.sock", family=socket.AF_UNIX)
proxy = socket.create_server(("127.0.0.1", 0))
sockets = [table.fileno(), os.memfd_create("names"), control.fileno(), proxy.fileno()]

curl = f"curl -sS --cacert home/ca-bundle.pem -x 127.0.0.1:{proxy.getsockname()[1]} {sys.argv[1]}"
script = f"sh -c 'echo $$; read -r line; {curl}; exit'; exit"
init = subprocess.Popen(
    ["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
)
command = int(init.stdout.readline())

print(ask("attach", pid=command), end="")
ask("announce")
ask("started", pid=command)
print(attach(command, []), end="")
print(attach(command, sockets[::-1]), end="")
print(attach(os.getpid(), sockets), end="")
print(attach(command, sockets), end="")
print(init.communicate("\n")[0], end="")
print(subprocess.check_output(curl, shell=True, text=True), end="")

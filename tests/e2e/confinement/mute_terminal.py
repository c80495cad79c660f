"""Runs a command on a bare pty that answers no queries, and approves its first card."""

import os
import pty
import re
import sys

pid, terminal = pty.fork()
if pid == 0:
    os.execvp(sys.argv[1], sys.argv[1:])
output = b""
while not any(b"One moment" not in line for line in re.findall(rb".*q later", output)):
    output += os.read(terminal, 4096)
os.write(terminal, b"y")
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

"""Installs conda-forge's builds of the programs that Debian lacks, or has too old, in a folder."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

PROGRAMS = ["gh==2.102.0", "nodejs==24.16.0", "pip==26.2.1", "python==3.13.16", "seaweedfs==4.18"]
# These have a folder of their own, since they bring a Java and Python libraries with them.
CLIENTS = [
    "awscli==2.36.47",
    "bun==1.3.11",
    "deno==2.8.0",
    "go-nocgo==1.26.3",
    "gradle==9.3.1",
    "kubernetes-client==1.34.3",
    "maven==3.9.16",
]
# PostgreSQL has one too, with a Python for its clients.
POSTGRES = ["pip==26.2.1", "postgresql==18.6", "python==3.13.16"]
# conda's own launcher names the folder, which has another path in a test's namespace.
AWS_LAUNCHER = '#!/bin/sh\nexec "$(dirname "$0")/../clients/bin/python3" -m awscli "$@"\n'


async def install(programs: list[str], folder: Path, cache: Path) -> None:
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], programs, virtual_packages=machine)
    await rattler.install(packages, folder, cache_dir=cache, show_progress=False)


async def install_all(folder: Path) -> None:
    await install(PROGRAMS, folder, folder / "cache")
    await install(CLIENTS, folder / "clients", folder / "cache")
    await install(POSTGRES, folder / "postgres", folder / "cache")
    for name in ("bun", "deno", "go", "gradle", "kubectl", "mvn"):
        (folder / "bin" / name).unlink(missing_ok=True)
        (folder / "bin" / name).symlink_to(f"../clients/bin/{name}")
    (folder / "bin/aws").write_text(AWS_LAUNCHER)
    (folder / "bin/aws").chmod(0o755)


asyncio.run(install_all(Path(sys.argv[1])))
# rattler's threads may still use the interpreter, so its usual shutdown can crash the process.
os._exit(0)

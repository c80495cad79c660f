"""What people wait for, directly and through Postern, also with a slow disk or a distant server."""

import shlex
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from figures import Figures, Results, goal, number
from servers import TOKEN, TOOLS, Bench, Postern, Proxy, run
from waits import network, origin
from waits.network import PLACES, host
from waits.workloads import WORKLOADS, Workload
from workspace import make_home

SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")
PUBLIC_HOSTS = [host("uv", place) for place in PLACES]
# Each condition's route through Postern, and the direct route that it is compared with.
CONDITIONS = {
    "plain": ("Postern", "direct"),
    "a flush of 5 ms": ("Postern, slow disk", "direct"),
    f"a round trip of {network.ROUND_TRIP_MS} ms": ("Postern, far", "direct, far"),
}


@dataclass
class Route:
    proxy: Proxy
    place: str


def measure(bench: Bench) -> None:
    network.enter(bench, WORKLOADS)
    origin.start(bench)
    account, port, ssh_settings = bench.sshd("0.0.0.0")
    login = f"-l {account.partition('@')[0]} -p {port}"
    bench.env |= {
        "HOME": str(make_home(bench.folder / "home")),
        "PATH": f"{bench.env['PATH']}:{TOOLS}/bin",
        "SSH_OPTIONS": login,
    }
    direct = without_gateway(bench, f"{login} -F {ssh_settings}")
    usual, slow = (gateway(bench, account, port, slow_disk) for slow_disk in (False, True))
    routes = {
        "direct": Route(direct, "near"),
        "Postern": Route(usual, "near"),
        "Postern, slow disk": Route(slow, "near"),
        "direct, far": Route(direct, "far"),
        "Postern, far": Route(usual, "far"),
    }
    for name in bench.options.workloads:
        workload = WORKLOADS[name](bench)
        jobs = {way: partial(once, bench, name, workload, route) for way, route in routes.items()}
        report(workload, bench.interleaved(jobs, workload.turns))


def without_gateway(bench: Bench, ssh_options: str) -> Proxy:
    """These clients hold the token. They read as many roots as those behind Postern."""
    roots = str(bench.settings("roots.pem", SYSTEM_ROOTS.read_text() + bench.root.read_text()))
    env = dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"), roots)
    env |= {"NODE_EXTRA_CA_CERTS": str(bench.root), "TOKEN": TOKEN, "SSH_OPTIONS": ssh_options}
    return Proxy(bench, 0, bench.env | env)


def gateway(bench: Bench, account: str, ssh_port: int, slow_disk: bool) -> Postern:
    postern = Postern(bench, slow_disk=slow_disk)
    hosts = [host(name, place) for name in WORKLOADS if name != "ssh" for place in PLACES]
    urls = [f"https://{name}" for name in hosts if name not in PUBLIC_HOSTS]
    forges = [f"https://{host(name, place)}" for name in ("clone", "push") for place in PLACES]
    settings = (postern.home / "config.toml").read_text()
    settings = settings.replace("[network]\n", f"[network]\nprivate_hosts = {PUBLIC_HOSTS}\n")
    settings += f'[endpoints]\ngit = {forges}\n[confine]\nshow = ["{TOOLS}"]\n'
    (postern.home / "config.toml").write_text(settings)
    postern.do("apply")
    bindings = (f"--url={url}" for url in urls)
    postern.do("credential", "add", "web", *bindings, "--bearer", "--env=TOKEN", stdin=TOKEN)
    key, host_key = ((bench.folder / name).read_text() for name in ("ssh-key", "ssh-host.pub"))
    for place in PLACES:
        target = f"{account.partition('@')[0]}@{host('ssh', place)}:{ssh_port}"
        postern.do("credential", "add", place, "--ssh", target, "--host-key", host_key, stdin=key)
    postern.launcher = postern.run_command("web", *PLACES, *PUBLIC_HOSTS)
    return postern


def once(bench: Bench, name: str, workload: Workload, route: Route) -> Figures:
    """Runs the workload with empty caches. The time leaves out the start of `postern run`."""
    proxy, work, home = route.proxy, bench.project / "work", Path(bench.env["HOME"])
    env = proxy.env | {"HOST": host(name, route.place)}
    leftovers = [work, home / ".npm/_cacache", home / ".cache/uv"]
    if isinstance(proxy, Postern):
        leftovers.append(proxy.home / "kept")
        # The gateway drops its connections to servers when it locks.
        proxy.do("lock")
        proxy.do("unlock")
    # They are deleted later, because ext4 can be slow to create files just after it frees many.
    for folder in filter(Path.exists, leftovers):
        folder.rename(tempfile.mkdtemp(dir=bench.folder))
    work.mkdir()
    run("sh", "-ec", workload.prepare, env=env, cwd=work)

    command: list[object] = ["sh", "-ec", f"cd {shlex.quote(work.name)}; {workload.script}"]
    if not workload.times_itself:
        command[-1] = f"exec >&2; {command[-1]}"
        command = [bench.generator, "each", 1, "", *command]
    connections = network.accepted_connections()
    figures = proxy.run(*command, HOST=env["HOST"])
    figures["connections"] = network.accepted_connections() - connections
    run("sh", "-exc", workload.check, env=env, cwd=work)
    return figures


def report(workload: Workload, results: Results) -> None:
    print(f"{workload.title}:")
    wanted = "<= 1" if workload.repeats_a_command else "<= 1.1"
    for condition, names in CONDITIONS.items():
        ours, direct = (results[name] for name in names)
        print(
            f"    {condition}: {number(ours['ms'])} ms, and {number(direct['ms'])} direct; "
            f"{goal(ours['ms'] / direct['ms'], wanted, 'x direct')}; "
            f"{ours['connections']:g} connections to the server, and {direct['connections']:g} "
            f"direct; {number(ours['cpu_seconds'] * 1e3)} ms of the gateway's CPU",
            flush=True,
        )

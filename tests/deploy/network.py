"""Hosts in network namespaces of their own, on a bridge with no route to anywhere else."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

HOSTS = ("driver", "scheduler", "worker1", "worker2", "store")

_CUT_OFF = """
table inet fault {
    chain incoming { type filter hook input priority 0; iifname "eth0" drop; }
    chain outgoing { type filter hook output priority 0; oifname "eth0" drop; }
}
"""


def address(host):
    return f"10.213.0.{HOSTS.index(host) + 1}"


def on(host):
    """The start of a command that runs on `host`."""
    return ["ip", "netns", "exec", _namespace(host)]


def _namespace(host):
    return f"simnet-{os.getpid()}-{host}"


def _ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


@contextmanager
def hosts():
    switch = _namespace("switch")
    with ExitStack() as stack:
        for name in map(_namespace, ("switch", *HOSTS)):
            _ip(f"netns add {name}")
            stack.callback(_ip, f"netns delete {name}")
        _ip(f"-n {switch} link add name lan up type bridge")
        for host in HOSTS:
            name = _namespace(host)
            _ip(f"-n {switch} link add name {host} type veth peer name eth0 netns {name}")
            _ip(f"-n {switch} link set {host} master lan up")
            _ip(f"-n {name} address add {address(host)}/24 dev eth0")
            _ip(f"-n {name} link set eth0 up")
            _ip(f"-n {name} link set lo up")
        yield


@contextmanager
def cut_off(host):
    """Packets vanish, so that nobody is told."""
    subprocess.run([*on(host), "nft", "-f", "-"], input=_CUT_OFF, text=True, check=True)
    try:
        yield
    finally:
        subprocess.run([*on(host), "nft", "delete table inet fault"], check=True)

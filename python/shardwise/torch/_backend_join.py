"""Makes a group of the ranks that meet in one of PyTorch's stores."""

import os
import socket
import uuid
from typing import Any

from shardwise._errors import ResourceError
from shardwise._group import Group, from_mpi, join, world


def _exchange(store: Any, rank: int, size: int, value: str) -> list[str]:
    """Every rank's value. A store may outlive a group, so each round has keys of its own."""
    round_ = (store.add(f"shardwise/{size}/arrivals", 1) - 1) // size
    keys = [f"shardwise/{size}/{round_}/{each}" for each in range(size)]
    store.set(keys[rank], value)
    return [store.get(key).decode() for key in keys]


def _host() -> str:
    """Equal for the processes that `join` can bring together."""
    with open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{socket.gethostname()}/{boot.read().strip()}/{os.readlink('/proc/self/ns/net')}"


def duplicate(group: Group, key: int = 0) -> Group:
    """A group of the same ranks that is closed separately."""
    copy = group.split(0, key)
    assert copy is not None
    return copy


def _across_hosts(store: Any, rank: int, size: int) -> Group:
    everyone = world()
    if everyone.size < size:
        raise ResourceError(
            f"the {size} ranks are on several hosts, so mpirun or srun must start them all"
        )
    if everyone.size == size:
        return duplicate(everyone, key=rank)
    # PyTorch calls on the members alone, whereas `split` needs every rank.
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise ResourceError("a subgroup that spans hosts needs mpi4py; install it") from error
    members = [int(each) for each in _exchange(store, rank, size, str(everyone.rank))]
    all_ranks = MPI.COMM_WORLD.Get_group()
    chosen = all_ranks.Incl(members)
    comm = MPI.COMM_WORLD.Create_group(chosen)
    try:
        return from_mpi(comm)
    finally:
        for handle in (comm, chosen, all_ranks):
            handle.Free()


def join_through(store: Any, rank: int, size: int, seconds: float | None) -> Group:
    entries = _exchange(store, rank, size, f"{uuid.uuid4().hex} {_host()}")
    names, hosts = zip(*(entry.split(" ", 1) for entry in entries), strict=True)
    if len(set(hosts)) == 1:
        return join(f"torch-{names[0]}", rank, size, timeout=seconds)
    group = _across_hosts(store, rank, size)
    if seconds is not None:
        group.timeout = seconds
    return group

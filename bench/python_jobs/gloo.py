"""PyTorch's default process group, on Gloo."""

import contextlib
import tempfile
from collections.abc import Iterator

import torch
import torch.distributed as dist

import shardwise as sw


@contextlib.contextmanager
def gloo_group(group: sw.Group) -> Iterator[None]:
    """The ranks meet through a file, so that no store listens on a port."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as own_folder:
        folder = group.broadcast(own_folder.encode()).decode()
        store = dist.FileStore(f"{folder}/store", group.size)
        dist.init_process_group("gloo", store=store, rank=group.rank, world_size=group.size)
        yield
        dist.destroy_process_group()
        group.barrier()

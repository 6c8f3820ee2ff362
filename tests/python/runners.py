"""Runs a program on ranks that are threads, or processes that are kept between tests."""

import multiprocessing
import uuid

import shardwise as sw

MAX_RANKS = 4
PATIENCE = 60.0


def on_threads(size, program, *args):
    def on_rank(group):
        group.timeout = PATIENCE
        return program(group, *args)

    return sw.run_threads(size, on_rank)


def _serve(name, rank, pipe):
    everyone = sw.join(name, rank, MAX_RANKS, timeout=PATIENCE)
    groups = {size: everyone.split(0 if rank < size else None) for size in range(1, MAX_RANKS + 1)}
    while True:
        size, program, args = pipe.recv()
        try:
            pipe.send(program(groups[size], *args))
        except Exception as error:
            groups[size].close()  # So that the other ranks don't wait for this one.
            pipe.send(error)


class ProcessPool:
    """After a program fails, the next one gets new processes."""

    def __init__(self):
        self._processes, self._pipes = [], []

    def _start(self):
        context, name = multiprocessing.get_context("spawn"), uuid.uuid4().hex
        for rank in range(MAX_RANKS):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(name, rank, theirs), daemon=True)
            process.start()
            theirs.close()
            self._processes.append(process)
            self._pipes.append(ours)

    def _stop(self):
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            process.kill()
            process.join()
            pipe.close()
        self._processes, self._pipes = [], []

    def run(self, size, program, *args):
        if not self._processes:
            self._start()
        try:
            for pipe in self._pipes[:size]:
                pipe.send((size, program, args))
            results = [pipe.recv() for pipe in self._pipes[:size]]
            errors = [each for each in results if isinstance(each, Exception)]
            if errors:
                raise min(errors, key=lambda error: isinstance(error, sw.PeerLostError))
        except BaseException:
            self._stop()
            raise
        return results

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stop()

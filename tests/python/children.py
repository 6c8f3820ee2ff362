"""Processes that a test can talk to, stop and kill. They are forks of one server, so start fast."""

import multiprocessing
import os
import signal
import time
import uuid
from pathlib import Path

import pytest

import shardwise as sw

PATIENCE = 60.0
NOBODY = 65534

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["numpy", "pytest", "shardwise"])
_parent = None


def tell(value=None):
    """In a child: gives `value` to the test's `hear`."""
    _parent.send(value)


def pause():
    """In a child: waits for the test's `proceed`."""
    _parent.recv()


def become_nobody():
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


def unique_name():
    return uuid.uuid4().hex


def socket_name(name):
    """Where rank 0 of the group `name` listens."""
    state = 0x5348415244574953
    for number in [*name.encode(), len(name)]:
        state = (state ^ number) * 0x9E3779B97F4A7C15 % 2**64
        state ^= state >> 32
    signed = state - 2**64 if state >= 2**63 else state
    return f"shardwise/{os.geteuid()}/{signed}"


def is_listening(name):
    return f"@{socket_name(name)}\n" in Path("/proc/net/unix").read_text(errors="replace")


def joined(name, rank, size, program, *args):
    global _group  # It stays open after the program returns.
    _group = sw.join(name, rank, size, timeout=PATIENCE)
    return program(_group, *args)


def _main(pipe, log, env, function, args):
    global _parent
    _parent = pipe
    os.dup2(os.open(log, os.O_WRONLY), 2)
    os.environ.update(env)
    try:
        tell(function(*args))
    except Exception as error:
        tell(error)
    pause()  # An exit would tell the other ranks what the library should have.


class Child:
    """Runs `function(*args)`, tells its result or error, and lives on until it is killed."""

    def __init__(self, log, env, function, args):
        self._log = log
        log.touch()
        self._pipe, theirs = _context.Pipe()
        self._process = _context.Process(target=_main, args=(theirs, log, env, function, args))
        self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def hear(self):
        assert self._pipe.poll(PATIENCE + 10), f"the child hangs; it printed {self.stderr()!r}"
        return self._pipe.recv()

    def has_spoken(self):
        return self._pipe.poll()

    def proceed(self):
        self._pipe.send(None)

    def stderr(self):
        return self._log.read_text()

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        eventually(lambda: ") T " in Path(f"/proc/{self.pid}/stat").read_text())

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()


class Children:
    """Owns a test's children."""

    def __init__(self, folder):
        self._folder, self._started = folder, []

    def start(self, function, *args, **env):
        log = self._folder / f"stderr-{len(self._started)}"
        env = {name: str(value) for name, value in env.items()}
        self._started.append(Child(log, env, function, args))
        return self._started[-1]

    def group(self, size, program, *args, **env):
        """Runs `program(group, *args)` on each rank."""
        name = unique_name()
        return [self.start(joined, name, r, size, program, *args, **env) for r in range(size)]

    def close(self):
        for child in self._started:
            child.kill()


def results(children):
    return [child.hear() for child in children]


def assert_error(error, kind, *phrases):
    assert type(error) is kind, repr(error)
    for phrase in phrases:
        assert phrase in str(error)

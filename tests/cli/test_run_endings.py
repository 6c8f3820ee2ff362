"""How `shardwise run` handles failed ranks and signals."""

import fcntl
import os
import signal
import termios
import time
from contextlib import contextmanager

import pytest
from cli_programs import PROBE, call, finish, python, reach_state, run, shell, started

# Prints its process id, and then each signal that it gets. SIGUSR2 ends it.
LISTENER = python("""
import os, signal
watched = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
os.write(1, b"%d\\n" % os.getpid())
while (got := signal.sigwait(watched)) != signal.SIGUSR2:
    os.write(1, got.name.encode() + b"\\n")
""")
SLEEPER = shell("echo $$; exec sleep 100")


def next_lines(job, count):
    return [job.stdout.readline().strip() for _ in range(count)]


def assert_each_listener_got_one(job, name):
    assert next_lines(job, 2) == [name] * 2
    time.sleep(0.05)  # Time for a second copy to arrive.
    job.send_signal(signal.SIGUSR2)
    assert job.stdout.read() == ""
    assert job.wait() == 0


@contextmanager
def on_terminal(command):
    """Starts a command in the foreground of a new terminal; gives it and the keyboard."""
    keyboard, terminal = os.openpty()
    try:
        with started(
            command,
            stdin=terminal,
            start_new_session=True,
            preexec_fn=lambda: take_terminal(terminal),
        ) as job:
            yield job, keyboard
    finally:
        os.close(keyboard)
        os.close(terminal)


def take_terminal(terminal):
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    hear_signals()


def hear_signals():
    """Undoes nohup, or a shell's `&`, around pytest."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("action", "status", "message"),
    [
        ("exit 5", 5, "rank 2 exited with status 5"),
        ("kill -KILL $$", 137, "rank 2 was killed by signal 9 (SIGKILL)"),
    ],
)
def test_failed_rank_is_named(action, status, message):
    result = call(run(3) + shell(f"if [ $SHARDWISE_RANK = 2 ]; then {action}; fi"))
    assert (result.returncode, result.stderr) == (status, f"shardwise run: {message}\n")


def test_others_get_time_to_report_then_term_then_kill():
    script = """
case $SHARDWISE_RANK in
  0) sleep 0.5; echo my own error; exit 9;;
  1) exit 1;;
  2) trap 'echo got TERM; exit 3' TERM; sleep 100 & wait;;
  3) trap '' TERM; sleep 100;;
esac"""
    result = call(run(4) + shell(script))
    assert (result.returncode, result.stdout) == (1, "my own error\ngot TERM\n")
    assert result.stderr.splitlines() == [
        "shardwise run: rank 1 exited with status 1",
        "shardwise run: then rank 0 exited with status 9",
    ]


@pytest.mark.parametrize(
    ("ranks", "how", "status", "message"),
    [(3, "kill", 137, "was killed by signal 9 (SIGKILL)"), (2, "exit", 7, "exited with status 7")],
)
def test_large_rank_is_blamed_though_the_survivors_exit_first(ranks, how, status, message):
    result = call([*run(ranks), PROBE, "lose", 1, how])
    assert result.returncode == status
    assert f"shardwise run: rank 1 {message}\n" in result.stderr
    assert result.stderr.count("PeerLostError: ") == ranks - 1


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_signal_reaches_each_rank_once(name, send):
    with started(run(2) + LISTENER, start_new_session=True, preexec_fn=hear_signals) as job:
        next_lines(job, 2)
        send(job.pid, signal.Signals[name])
        assert_each_listener_got_one(job, name)


def test_ctrl_c_reaches_each_rank_once():
    with on_terminal(run(2) + LISTENER) as (job, keyboard):
        next_lines(job, 2)
        os.write(keyboard, b"\x03")
        assert_each_listener_got_one(job, "SIGINT")


def test_second_ctrl_c_kills():
    with on_terminal(run(2) + LISTENER) as (job, keyboard):
        pids = next_lines(job, 2)
        os.write(keyboard, b"\x03")
        next_lines(job, 2)
        time.sleep(0.4)
        os.write(keyboard, b"\x03")
        assert reach_state(pids, "Z")
        assert finish(job).returncode == 130


def test_rank_0_reads_the_terminal():
    script = 'if [ -t 0 ]; then read line; echo "$SHARDWISE_RANK $line"; fi'
    with on_terminal(run(2) + shell(script)) as (job, keyboard):
        os.write(keyboard, b"typed\n")
        assert finish(job).stdout == "0 typed\n"


def test_ctrl_z_suspends_the_job_and_it_resumes():
    with on_terminal(run(2) + SLEEPER) as (job, keyboard):
        pids = [*next_lines(job, 2), job.pid]
        os.write(keyboard, b"\x1a")
        assert reach_state(pids, "T")
        job.send_signal(signal.SIGCONT)
        assert reach_state(pids, "S")


def test_terminated_job_blames_no_rank():
    with started(run(2) + SLEEPER) as job:
        next_lines(job, 2)
        job.terminate()
        result = finish(job)
    assert (result.returncode, result.stderr) == (143, "shardwise run: stopped by SIGTERM\n")


def test_hangup_stays_ignored_under_nohup():
    with started(["nohup", *run(2), *LISTENER]) as job:
        next_lines(job, 2)
        job.send_signal(signal.SIGHUP)
        job.send_signal(signal.SIGUSR1)
        assert_each_listener_got_one(job, "SIGUSR1")


def test_status_survives_an_ignored_sigchld():
    result = call(
        run(1) + shell("exit 4"), preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    )
    assert result.returncode == 4


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_nothing_survives_a_killed_launcher(send):
    command = run(2) + shell("sleep 100 & echo $$ $!; wait")
    with started(command, start_new_session=True) as job:
        pids = " ".join(next_lines(job, 2)).split()
        assert len(pids) == 4
        send(job.pid, signal.SIGKILL)
        assert reach_state(pids, "Z")

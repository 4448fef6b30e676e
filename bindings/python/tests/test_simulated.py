"""Functions and scripts as simulated ranks."""

import sys
import threading
import time

import numpy
import pytest
import rankwise
from jobs import PROGRAMS, by_rank, finish, processes


def total(comm):
    data = numpy.full(1000, comm.rank, numpy.float32)
    comm.allreduce(data)
    return float(data[0])


def racy(comm):
    data = numpy.array([comm.rank])
    if comm.rank > 0:
        return comm.send(data, 0)
    comm.recv(data)
    first = int(data[0])
    comm.recv(data)
    assert first == 1, "out of turn"


def test_a_function_gives_its_results_and_one_digest_for_one_seed():
    def run(seed):
        return rankwise.simulate(total, ranks=4, faults=["jitter:5us"], seed=seed)

    assert run(1).results == [6.0] * 4
    assert run(1) == run(1) != run(2)


def test_a_crash_is_an_error_that_names_the_rank():
    results = rankwise.simulate(
        lambda comm: [total(comm) for _ in range(3)], ranks=3, faults=["crash:1@1us"]
    ).results
    assert all(isinstance(error, rankwise.PeerLostError) for error in results)
    assert results[0].ranks == [1]


def test_an_exception_and_a_deadlock_are_raised():
    with pytest.raises(ZeroDivisionError):
        rankwise.simulate(lambda comm: (comm.barrier(), 1 / comm.rank), ranks=2)
    with pytest.raises(rankwise.DeadlockError, match=r"0 → 1 → 0(?s:.*)simulated.py:"):
        rankwise.simulate(lambda comm: comm.recv(bytearray(1), 1 - comm.rank), ranks=2)


def test_computation_costs_what_is_declared_or_measured():
    def declared(comm):
        rankwise.compute(2)
        return rankwise.now()

    def busy(comm):
        start = time.thread_time()
        while time.thread_time() < start + 0.05:
            pass
        return rankwise.now()

    assert rankwise.now() is None
    assert rankwise.simulate(declared, ranks=1).results == [2]
    assert rankwise.simulate(busy, ranks=1).results == [0]
    assert rankwise.simulate(busy, ranks=1, compute="measured").results[0] >= 0.05


def test_threads_wait_in_calls_at_once():
    def crossed(comm):
        groups, sums = [comm, comm.dup(), comm.dup()], [None] * 3

        def work(nth):
            time.sleep(0.001 * ((nth + comm.rank) % 3))
            sums[nth] = [total(groups[nth]) for _ in range(5)]

        threads = [threading.Thread(target=work, args=[nth]) for nth in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return sums

    assert rankwise.simulate(crossed, ranks=3).results == [[[3.0] * 5] * 3] * 3


def test_a_thread_that_a_timer_wakes_is_no_deadlock(capsys):
    def late(comm):
        timer = threading.Timer(0.2, comm.send, [b"x", 1 - comm.rank])
        timer.start()
        comm.recv(bytearray(1))
        timer.join()

    rankwise.simulate(late, ranks=2)
    assert "not repeatable" in capsys.readouterr().err


@pytest.mark.parametrize("search", [rankwise.hunt, rankwise.verify])
def test_a_race_is_found_and_replayed(search):
    with pytest.raises(
        rankwise.Finding, match=r"out of turn(?s:.*)simulated.py:"
    ) as found:
        search(racy, ranks=3)
    with pytest.raises(rankwise.Finding, match="out of turn"):
        search(racy, ranks=3, replay=found.value.replay)


def test_a_sound_function_is_proved_and_survives_a_hunt():
    assert rankwise.verify(total, ranks=3) == rankwise.Verdict(is_proved=True, runs=1)
    hunted = rankwise.hunt(total, ranks=3, seeds=30)
    assert hunted.seeds == 30 > hunted.with_errors > 0
    with pytest.raises(rankwise.Finding, match="PeerLost"):
        rankwise.verify(total, ranks=3, crashes=1)


@pytest.mark.parametrize("search", [["verify"], ["hunt", "--seeds", 3]])
def test_a_script_that_cleans_up_what_it_has_made_before_init_is_sound(search):
    script = "import rankwise, tempfile, os; folder = tempfile.mkdtemp()"
    script += "; rankwise.init().barrier(); os.rmdir(folder)"
    command = [sys.executable, "-m", "rankwise", *search, "-n", 2]
    finish(*command, "--", sys.executable, "-c", script)


def test_threads_that_race_are_not_proved():
    def both(comm):
        thread = threading.Thread(target=total, args=[comm.dup()])
        thread.start()
        total(comm)
        thread.join()

    assert not rankwise.verify(both, ranks=2)


def test_ddp_and_fsdp_give_the_losses_of_a_real_run():
    script = [PROGRAMS / "small_training.py", "fsdp"]
    command = [sys.executable, "-m", "rankwise", "sim", "-n", 4, "--json"]
    done = finish(*command, "--", sys.executable, *script)
    assert by_rank(done) == processes(4, *script)
    assert '"repeatable":true' in done.stdout

import doctest
import json
import re
import sys
from pathlib import Path

import pytest
import rankwise
from jobs import PROGRAMS, by_rank, finish, processes

COMMAND = Path(sys.executable).with_name("rankwise")
MANUAL = Path(__file__).parents[3] / "docs" / "python.md"


def test_a_killed_rank_is_named_and_the_others_go_on():
    due = [["PeerLostError", [1]], 2]
    assert processes(3, "mishaps.py", "killed") == {0: due, 2: due}


@pytest.mark.parametrize("wait", ["call", "request", "shrink"])
def test_ctrl_c_ends_a_wait_and_tells_the_peers(wait):
    assert processes(2, "mishaps.py", "interrupted", wait) == {
        0: ["KeyboardInterrupt", None],
        1: ["AbortedError", [0]],
    }


def test_ctrl_c_ends_the_joining():
    assert processes(2, "mishaps.py", "alone") == {0: "KeyboardInterrupt"}


def test_a_handler_that_does_not_raise_runs_and_the_call_goes_on():
    assert processes(2, "mishaps.py", "signalled") == {0: None, 1: None}


def test_a_handler_cannot_wait_for_the_request_that_it_has_interrupted():
    assert processes(2, "mishaps.py", "reentered")[0] == ["InvalidArgumentError"] * 2


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_forked_child_is_refused_and_does_no_harm(transport, monkeypatch):
    monkeypatch.setenv("RANKWISE_TRANSPORT", transport)
    due = [7, None, None]
    assert processes(2, "mishaps.py", "forked") == {0: due, 1: due}


def test_the_command_is_installed_and_can_start_itself(tmp_path):
    (tmp_path / "rankwise.py").write_text("raise SystemExit(9)")
    done = finish(
        COMMAND,
        *["bench", "allreduce", "-n", "2", "--bytes", "8", "--json"],
        cwd=tmp_path,
    )
    assert json.loads(done.stdout)["wrong"] == 0
    assert "use sim" in finish(COMMAND, "simulate", status=2).stderr


def test_the_simulator_gives_the_textbooks_time(tmp_path):
    network = {"latency": "5us", "bandwidth": "1GB/s"}
    run = rankwise.simulate("broadcast", 8, 1000, algorithm="linear", **network)
    assert (run.algorithm, run.messages) == ("linear", 7)
    assert run.seconds == pytest.approx(5e-6 + 7 * 1e-6)

    path = tmp_path / "-my cluster.toml"
    path.write_text('latency = "1ms"')
    assert rankwise.simulate("reduce_scatter", 2, "8", topology=path).seconds >= 2e-3
    path.write_text('latncy = "1ms"')
    with pytest.raises(rankwise.InvalidArgumentError, match="latncy"):
        rankwise.simulate("barrier", 2, 0, topology=path)


def test_the_examples_in_the_docstrings_and_the_manual_run():
    for module in [rankwise, rankwise._simulator]:
        failed, attempted = doctest.testmod(module)
        assert attempted and not failed
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert len(examples) == 3
    for example in examples:
        finish(COMMAND, "run", "-n", 2, sys.executable, "-c", example)


def test_a_newcomer_replaces_a_rank_that_has_died():
    launcher = [sys.executable, "-m", "rankwise", "run", "--respawn", 1, "-n", 3]
    done = finish(*launcher, sys.executable, PROGRAMS / "growth.py")
    assert by_rank(done) == {0: [False, 3], 1: [False, 3], 2: [True, 3]}

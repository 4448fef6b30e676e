import re
import sys

import pytest
from jobs import finish, processes, torchrun
from programs.cuda_driver import IS_STAND_IN, IS_USABLE

needs_a_gpu = pytest.mark.skipif(IS_STAND_IN or not IS_USABLE, reason="needs a GPU")


def test_ddp_and_fsdp_give_the_bits_of_gloos_losses(tmp_path):
    ours, gloo = (
        torchrun(2, "training.py", backend, tmp_path / backend, "cpu")
        for backend in ["rankwise", "gloo"]
    )
    assert ours == gloo
    for rank in range(2):
        for losses in ours[rank].values():
            assert losses[7] < losses[0]


@needs_a_gpu
def test_training_on_cuda_follows_gloo_on_the_cpu(tmp_path):
    ours = torchrun(2, "training.py", "rankwise", tmp_path / "ours", "cuda")
    gloo = torchrun(2, "training.py", "gloo", tmp_path / "gloo", "cpu")
    for rank in range(2):
        for name, losses in gloo[rank].items():
            assert ours[rank][name] == pytest.approx(losses, rel=1e-3), name


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_a_gpu)])
def test_every_call_agrees_with_gloo_and_errors_name_global_ranks(device):
    timeout = ["TimeoutError", [1]]
    assert torchrun(3, "torch_calls.py", 3, device) == {
        0: ["rankwise", None, timeout],
        1: ["rankwise", ["MismatchError", [2]], None],
        2: ["rankwise", ["InvalidArgumentError", []], timeout],
    }


def test_a_killed_worker_is_named_by_the_others():
    reports = torchrun(3, "torch_killed.py", status=1)
    assert list(reports) == [0, 2]
    for in_backward, in_a_call in reports.values():
        assert "rank 1 died" in in_backward[2]
        assert in_a_call[:2] == ["PeerLostError", [1]]


def test_random_calls_give_what_gloo_gives():
    kinds_and_calls = torchrun(3, "torch_differential.py", 1500)
    assert list(kinds_and_calls.values()) == [[13, 1500]] * 3


def test_overloads_overlap_timeouts_and_tools():
    assert torchrun(2, "torch_cases.py") == {0: 15, 1: 15}


def test_errors_and_diagnose_name_the_rank_that_holds_up_a_mesh(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKWISE_FLIGHT_DIR", str(tmp_path))
    reports = processes(4, "torch_mesh.py")
    assert list(reports) == [0, 1, 2]
    for rank, (group, line) in enumerate([("dp", 20), ("dp", 20), ("tp", 19)]):
        kind, ranks, message = reports[rank]
        assert (kind, ranks) == ("TimeoutError", [3]), message
        for part in ["rank 3", f"mesh_{group}", f"torch_mesh.py:{line}"]:
            assert part in message
    found = finish(sys.executable, "-m", "rankwise", "diagnose", tmp_path).stdout
    assert "at fault: rank 3\n" in found
    assert set(re.findall(r"naming (.*?):", found)) == {"rank 3"}
    assert "mesh_tp" in found and "torch_mesh.py:19" in found

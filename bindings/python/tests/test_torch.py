from jobs import torchrun


def test_ddp_and_fsdp_give_the_bits_of_gloos_losses(tmp_path):
    ours, gloo = (
        torchrun(2, "training.py", backend, tmp_path / backend)
        for backend in ["rankwise", "gloo"]
    )
    assert ours == gloo
    for rank in range(2):
        for losses in ours[rank].values():
            assert losses[7] < losses[0]


def test_every_call_agrees_with_gloo_and_errors_name_global_ranks():
    timeout = ["TimeoutError", [1]]
    assert torchrun(3, "torch_calls.py", 3) == {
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

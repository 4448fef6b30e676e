#!/usr/bin/env bash
# Jobs under PyTorch's torchrun.
source "$(dirname "$0")/common.sh"
install_peer torch torchrun pytorch-cpu python=3.12
isolate
torchrun=("$peers/torch/bin/torchrun" --no-python)

expect "standalone" 3 1 "${torchrun[@]}" --standalone --nproc-per-node 3 "${job[@]}"

# The first attempt joins, leaves its address in the store, and fails. In the second rank 0 is late,
# so that the others read that address.
restarting='if ((TORCHELASTIC_RESTART_COUNT == 0)); then "$@" >/dev/null; exit 1; fi
            ((RANK == 0)) && sleep 1; exec "$@"'
expect "after a restart" 3 1 "${torchrun[@]}" --nproc-per-node 3 --max-restarts 1 \
    bash -c "$restarting" - "${job[@]}"

two_agents() {
    local agent=(timeout 180 "${torchrun[@]}" --nnodes 2 --nproc-per-node 2 --master-addr here)
    "${agent[@]}" --node-rank 1 "${job[@]}" &
    "${agent[@]}" --node-rank 0 "${job[@]}" && wait $!
}
expect "two agents" 4 1 two_agents

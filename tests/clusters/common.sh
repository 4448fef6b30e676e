# What the scripts in this folder share. Each runs a real job under a real launcher, installs what
# it needs under target/, and prints ok or fails. They need Linux, and `cargo test` runs none.
# shellcheck shell=bash

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
script=$(realpath "$0")
peers=$root/target/peers
rankwise=

fail() {
    echo "failed: $*" >&2
    exit 1
}

while (($#)); do
    case $1 in
    --peers) peers=$(realpath -m "${2:?a folder}") ;;
    --rankwise) rankwise=$(realpath "${2:?a program}") ;;
    *)
        echo "usage: $0 [--peers FOLDER] [--rankwise PROGRAM]" >&2
        exit 2
        ;;
    esac
    shift 2
done
if [[ -z $rankwise ]]; then
    cargo build --quiet --manifest-path "$root/Cargo.toml" --target-dir "$root/target" -p rankwise -p rankwise-mpi
    rankwise=$root/target/debug/rankwise
fi

for name in $(compgen -e | grep -E '^(RANK|WORLD_SIZE|MASTER_|SLURM_|PMI_|OMPI_|TORCHELASTIC_)'); do
    unset "$name"
done
export RANKWISE_TIMEOUT=60s RANKWISE_TOKEN=$SRANDOM$SRANDOM$SRANDOM$SRANDOM
# shellcheck disable=SC2034
job=("$rankwise" bench allreduce --bytes "8,1M" --json)

# Usage: install_peer FOLDER PROGRAM PACKAGE...
install_peer() {
    [[ -x $peers/$1/bin/$2 ]] && return
    command -v micromamba >/dev/null || fail "no $2 in $peers/$1; put micromamba on PATH to install it"
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$peers/$1" "${@:3}"
}

# Starts the script again in a network of its own, which has only loopback. Nothing outside can
# reach its servers, its fixed ports are free, and its processes and mounts end with it.
isolate() {
    if [[ -z ${IS_ISOLATED-} ]]; then
        command -v ip >/dev/null || fail "this needs ip, from iproute2"
        local as_root=()
        ((EUID == 0)) || as_root=(--map-root-user)
        IS_ISOLATED=1 exec unshare "${as_root[@]}" --net --mount --uts --pid --mount-proc --kill-child \
            "$script" --peers "$peers" --rankwise "$rankwise"
    fi
    ip link set lo up
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    hostname here
    echo "127.0.0.1 localhost here" >"$scratch/hosts"
    mount --bind "$scratch/hosts" /etc/hosts
}

# Usage: expect NAME RANKS JOBS COMMAND...
# The command must succeed, and print the two right rows of each of JOBS jobs of RANKS ranks.
expect() {
    local name=$1 ranks=$2 jobs=$3 output rows
    output=$(limited "${@:4}" 2>&1) || fail "$name: $output"
    rows=$(grep -c "\"ranks\":$ranks,.*\"wrong\":0}" <<<"$output" || true)
    ((rows == 2 * jobs)) || fail "$name: $rows right rows in: $output"
    echo "ok: $name"
}

# Runs a function, or a program for three minutes at most.
limited() {
    if declare -F "$1" >/dev/null; then "$@"; else timeout 180 "$@"; fi
}

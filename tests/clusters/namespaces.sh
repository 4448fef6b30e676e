#!/usr/bin/env bash
# Jobs across hosts, which are network namespaces of this script's own.
#
# Each of h0, h1 and h2 has `shared`, a link to the others; `spare`, a second one; and `docker0`, a
# bridge to nowhere with the same address on all. On each, its own name means 127.0.1.1.
source "$(dirname "$0")/common.sh"
install_peer mpich mpiexec mpich=5
isolate
cd "$scratch"
mount -t tmpfs none /run

for link in shared spare; do
    ip link add $link type bridge
    ip link set $link up
done
for n in 0 1 2; do
    ip netns add h$n
    for link in shared spare; do ip link add $link$n type veth peer $link netns h$n; done
    ip -n h$n -batch - <<COMMANDS
link add docker0 type bridge
address add 172.17.0.1/16 dev docker0
address add 10.1.0.1$n/24 dev shared
address add fd01::1$n/64 dev shared nodad
address add 10.2.0.1$n/24 dev spare
COMMANDS
    for link in shared spare; do ip link set $link$n master $link up; done
    for link in lo docker0 shared spare; do ip -n h$n link set $link up; done
    printf '%s\n' "127.0.0.1 localhost" "127.0.1.1 h$n" >h$n.hosts
    ((n == 0)) || echo "10.1.0.10 h0" >>h$n.hosts
done

# Usage: on HOST COMMAND...
on() {
    ip netns exec "$1" sh -c 'hostname "$0" && mount --bind "$0.hosts" /etc/hosts && exec timeout 180 "$@"' "$@"
}

# Usage: spread HOST... -- [NAME=VALUE]...
# Runs the job with one rank on each HOST.
spread() {
    local hosts=() pids=() status=0 rank pid
    while [[ $1 != -- ]]; do hosts+=("$1") && shift; done
    for rank in "${!hosts[@]}"; do
        on "${hosts[rank]}" env RANK="$rank" WORLD_SIZE=${#hosts[@]} MASTER_PORT=29500 "${@:2}" "${job[@]}" &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || status=1; done
    return $status
}

sent() {
    ip netns exec "$1" cat "/sys/class/net/$2/statistics/tx_bytes"
}

expect "by address, with names that mean loopback" 3 1 spread h0 h1 h2 -- MASTER_ADDR=10.1.0.10
expect "by such a name, with two ranks on its host" 4 1 spread h0 h1 h0 h2 -- MASTER_ADDR=h0
expect "over IPv6" 3 1 spread h0 h1 h2 -- MASTER_ADDR=fd01::10
(($(sent h1 spare) < 1000000)) || fail "the spare link was used unasked"

before=$(sent h1 shared)
expect "on a chosen interface and ports" 3 1 spread h0 h1 h2 -- MASTER_ADDR=10.1.0.10 \
    RANKWISE_INTERFACE=spare RANKWISE_PORTS=50000-50001
(($(sent h1 shared) - before < 1000000)) || fail "RANKWISE_INTERFACE was not obeyed"

(sleep 2 && echo "10.1.0.10 late" >>h1.hosts) &
expect "by a name that resolves late" 2 1 spread h0 h1 -- MASTER_ADDR=late

echo "fd01::10 mixed" >>h1.hosts
echo "10.1.0.10 mixed" >>h2.hosts
expect "over IPv4 and IPv6 at once" 3 1 spread h0 h1 h2 -- MASTER_ADDR=mixed

# Given no address, rank 0 publishes all of its own, the bridge's too.
hosts=(h0 h1 h0 h2)
expect "through a launcher's store" 4 1 "$peers/mpich/bin/mpiexec" -launcher fork -iface lo \
    -hosts 127.0.0.1:2,127.0.0.2:2 -n 4 \
    bash -c "hosts=(${hosts[*]})"'; exec ip netns exec "${hosts[PMI_RANK]}" "$@"' - "${job[@]}"

# Enough sizes that the job is still running when it is cut.
job=("$rankwise" bench allreduce --bytes "$(printf '1M,%.0s' {1..1000})1M" --json)
pids=()
for n in 0 1 2; do
    on h$n env RANK=$n WORLD_SIZE=3 MASTER_ADDR=10.1.0.10 MASTER_PORT=29500 RANKWISE_TIMEOUT=3s \
        "${job[@]}" >$n.out 2>$n.error &
    pids+=($!)
done
until [[ -s 0.out ]]; do
    [[ ! -s 0.error ]] || fail "before the cut: $(cat ./*.error)"
    sleep 0.05
done
ip link set shared2 nomaster
for pid in "${pids[@]}"; do wait "$pid" && fail "a rank succeeded across a cut link"; done
for n in 0 1; do
    grep -q "no progress.*no answer from rank 2;" $n.error || fail "rank $n after the cut: $(cat $n.error)"
done
echo "ok: a cut link ends in: $(cat 0.error)"

#!/usr/bin/env bash
# Jobs over real verbs: Soft-RoCE in a QEMU guest with Debian's kernel. The guest has this machine's files,
# read-only, and no network. It needs Debian, and root if packages are missing.
source "$(dirname "$0")/common.sh"

sent_packets() { cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts; }

# Usage: over_verbs NAME RANKS COMMAND...
over_verbs() {
    local before
    before=$(sent_packets)
    expect "$1" "$2" 1 "${@:3}" >/dev/null
    (($(sent_packets) > before + 1000)) || fail "$1: the data went around the device"
    echo "ok: $1, $(($(sent_packets) - before)) packets"
}

# Rank 1 shares no memory, so that rank 0 has to choose as between hosts.
with_auto() {
    export WORLD_SIZE=2 MASTER_ADDR=10.0.0.1 MASTER_PORT=29500
    RANK=1 RANKWISE_TRANSPORT=ucx "${job[@]}" &
    RANK=0 RANKWISE_TRANSPORT=auto "${job[@]}" && wait $!
}

a_rank_is_killed() {
    local output
    export WORLD_SIZE=2 MASTER_ADDR=10.0.0.1 MASTER_PORT=29501
    local endless=("$rankwise" bench allreduce --bytes "$(printf '1M,%.0s' {1..999})1M")
    RANK=1 timeout --signal KILL 8 "${endless[@]}" &
    output=$(RANK=0 "${endless[@]}" 2>&1) && fail "the job has outlived its rank"
    grep -q "1048576.*ucx" <<<"$output" && grep -q "rank 1 died" <<<"$output" || fail "a killed rank: $output"
    echo "ok: a killed rank is named"
}

if [[ -n ${IS_GUEST-} ]]; then
    ip link set lo up
    ip link add roce type dummy
    ip address add 10.0.0.1/24 dev roce
    ip link set roce up
    rdma link add rxe0 type rxe netdev roce
    ulimit -l unlimited
    # With the IPv4 address, UCX drops the datagrams that this device loops back.
    export RANKWISE_TRANSPORT=ucx UCX_TLS=rc UCX_IB_GID_INDEX=0
    over_verbs "allreduce" 2 "$rankwise" run -n 2 "${job[@]}"
    over_verbs "alltoall" 3 "$rankwise" run -n 3 "$rankwise" bench alltoall --bytes 8,1M --json
    over_verbs "tagged messages" 2 "$rankwise" run -n 2 "$rankwise" bench pingpong --bytes 8,1M --json
    (unset UCX_TLS && over_verbs "auto, with UCX's own choice of transports" 2 with_auto)
    a_rank_is_killed
    echo "ok: all"
    exit
fi

packages=(qemu-system-x86 busybox-static cpio iproute2 ibverbs-providers libucx0)
dpkg --status "${packages[@]}" &>/dev/null || apt-get install -qq -y --no-install-recommends "${packages[@]}"
kernel=$peers/kernel
if [[ ! -d $kernel/boot ]]; then
    mkdir -p "$kernel"
    (cd "$kernel" && apt-get download -qq "$(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $2; exit }')")
    dpkg --extract "$kernel"/*.deb "$kernel"
fi
version=$(ls "$kernel/lib/modules")
[[ -f $kernel/lib/modules/$version/modules.dep ]] || busybox depmod -b "$kernel" "$version"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/root"
modules=(virtio_pci 9pnet_virtio 9p dummy crc32_generic rdma_rxe)
for module in "${modules[@]}"; do
    grep "/$module.ko:" "$kernel/lib/modules/$version/modules.dep" | tr -d : | tr ' ' '\n'
done | cat - <(echo modules.dep) | sort -u | sed "s|^|lib/modules/$version/|" | cpio --quiet -pd -D "$kernel" "$scratch/root"
cp "$(command -v busybox)" "$scratch/root"
cat >"$scratch/root/init" <<EOF
#!/busybox sh
/busybox mkdir /bin /host && /busybox --install -s /bin
modprobe -a ${modules[*]}
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc && mount -t sysfs sys /host/sys && mount -t devtmpfs dev /host/dev
ln -s /proc/self/fd /host/dev/fd && mkdir /host/dev/shm
IS_GUEST=1 TMPDIR=/dev/shm PATH=/usr/sbin:/usr/bin:/sbin:/bin /bin/chroot /host ${script@Q} --rankwise ${rankwise@Q}
poweroff -f
EOF
chmod +x "$scratch/root/init"
(cd "$scratch/root" && find . | cpio --quiet -o -H newc) >"$scratch/initrd"

timeout 600 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2G -nic none -display none -serial stdio -no-reboot \
    -kernel "$kernel/boot/vmlinuz-$version" -initrd "$scratch/initrd" -append "console=ttyS0 quiet panic=-1" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee "$scratch/log"
grep -q "^ok: all" "$scratch/log" || fail "the guest has not got through its jobs"

#!/usr/bin/env bash
# Jobs under Slurm, on a cluster of two nodes that lasts as long as this script. Needs root, and
# Debian's apt to download Slurm, which is unpacked and not installed.
source "$(dirname "$0")/common.sh"
((EUID == 0)) || fail "Slurm's daemons need root"
slurm=$root/target/peers/slurm
if [[ ! -x $slurm/usr/sbin/slurmd-wlm ]]; then
    mkdir -p "$slurm/packages"
    (
        cd "$slurm/packages"
        packages=$(apt-get install --simulate --no-install-recommends slurm-wlm | awk '/^Inst/ {print $2}')
        # shellcheck disable=SC2086
        apt-get download -qq slurmd slurmctld slurm-client slurm-wlm-basic-plugins $packages
        for package in *.deb; do dpkg-deb --extract "$package" ..; done
    )
fi
isolate

plugins=$(echo "$slurm"/usr/lib/*/slurm-wlm)
export PATH=$slurm/usr/bin:$slurm/usr/sbin:$PATH LD_LIBRARY_PATH=$plugins:${plugins%/*}
export SLURM_CONF=$scratch/slurm.conf
cd "$scratch"
# Slurm resolves names only on a host that has some address besides loopback.
ip address add 10.0.0.1/32 dev lo
echo "127.0.0.1 node01 node02" >>hosts
mkdir state node01 node02
cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=here
AuthType=auth/none
CredType=cred/none
SlurmUser=root
PluginDir=$plugins
ProctrackType=proctrack/linuxproc
MpiDefault=none
SlurmdParameters=config_overrides
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/%n
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/%n.pid
NodeName=node01 NodeHostname=here NodeAddr=127.0.0.1 Port=6821 CPUs=2
NodeName=node02 NodeHostname=here NodeAddr=127.0.0.1 Port=6822 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
slurmctld-wlm -D >daemons.log 2>&1 &
for node in node01 node02; do
    slurmd-wlm -D -N $node -d "$slurm/usr/sbin/slurmstepd-wlm" >>daemons.log 2>&1 &
done
until [[ $(sinfo --noheader --states idle --format %D 2>/dev/null) == 2 ]]; do
    ((SECONDS < 60)) || fail "Slurm did not start: $(tail -20 daemons.log)"
    sleep 0.5
done

for mpi in none pmi2; do
    expect "--mpi=$mpi, two nodes" 4 1 srun --mpi=$mpi --nodes 2 --ntasks 4 "${job[@]}"
    expect "--mpi=$mpi, one node" 2 1 srun --mpi=$mpi --nodes 1 --ntasks 2 "${job[@]}"
done
"$rankwise" install-mpi mpi
mpi/bin/mpicc "$root/bindings/mpi/tests/endings.c" -o endings
for mpi in none pmi2; do
    # It takes a job of three to find that rank 2 has another type.
    output=$(limited srun --mpi=$mpi --nodes 2 --ntasks 3 env LD_PRELOAD="$scratch/mpi/lib/libmpi.so.12" ./endings types 2>&1) || true
    grep -q "rank 2 called .*f32" <<<"$output" || fail "an MPI program, --mpi=$mpi: $output"
    echo "ok: an MPI program, --mpi=$mpi"
done
expect "rankwise run under srun" 3 2 srun --nodes 2 --ntasks 2 "$rankwise" run -n 3 "${job[@]}"

# Without -n, `bench` refuses to be a world of one. That shows that it found no launcher.
limited sbatch --quiet --wait --nodes 2 --ntasks 4 --output batch.log --wrap "${job[*]@Q}" || true
grep -q "say how many ranks" batch.log || fail "a batch script was taken for a rank: $(cat batch.log)"
echo "ok: a batch script is alone"

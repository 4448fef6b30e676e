#!/usr/bin/env bash
# Jobs under MPICH's mpiexec.
source "$(dirname "$0")/common.sh"
install_peer mpich mpiexec mpich=5
isolate
mpiexec=("$peers/mpich/bin/mpiexec" -launcher fork -iface lo)

expect "one host" 3 1 "${mpiexec[@]}" -hosts 127.0.0.1 -n 3 "${job[@]}"
expect "two hosts" 4 1 "${mpiexec[@]}" -hosts 127.0.0.1:2,127.0.0.2:2 -n 4 "${job[@]}"
expect "one rank" 1 1 "${mpiexec[@]}" -hosts 127.0.0.1 -n 1 "${job[@]}"

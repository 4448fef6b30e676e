#!/usr/bin/env bash
# Builds the stand-in driver into target/stand-in. Needs Python and g++ 12 or later.
set -euo pipefail
cd "$(dirname "$0")"
folder=../../../target/stand-in
mkdir -p $folder
python3 translate.py <../../kernels/reduce.ptx >$folder/kernels.cpp
c++ -std=c++17 -O1 -march=native -fwrapv -ffp-contract=off -fvisibility=hidden -shared -fPIC -pthread \
    -Wall -Werror -Wno-unused -I. ./*.cpp $folder/kernels.cpp -o $folder/libcuda.so
ln -sf libcuda.so $folder/libcuda.so.1
ln -sf libcuda.so $folder/libnvidia-ml.so.1

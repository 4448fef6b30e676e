#!/usr/bin/env bash
# Installs the last commit in each way that users can, outside the checkout, and runs an allreduce with it.
# It needs Python 3.11, git, and access to PyPI and crates.io.
set -euo pipefail
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
# Other people's crates are then built once.
export CARGO_TARGET_DIR=$folder/target
git clone --quiet "$repository" source

expect_six() {
    local sums
    sums=$("$@")
    [ "$sums" = $'6\n6\n6' ] || { echo "three sixes were due, not: $sums" >&2; exit 1; }
}

try_in_python() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet "$2"
    expect_six "$1/bin/rankwise" run -n 3 "$1/bin/python" -c '
import array, os, rankwise
comm = rankwise.init()
data = array.array("i", [comm.rank + 1])
comm.allreduce(data)
os.write(1, b"%d\n" % data[0])'
    echo "ok: $1"
}

try_in_rust() {
    cargo new --quiet --vcs none "$1"
    echo "$2" >>"$1/Cargo.toml"
    cat >"$1/src/main.rs" <<'END'
fn main() -> rankwise::Result<()> {
    let comm = rankwise::init()?;
    let mut data = [comm.rank() + 1];
    comm.allreduce(&mut data, rankwise::op::Sum)?;
    println!("{}", data[0]);
    Ok(())
}
END
    cargo build --quiet --manifest-path "$1/Cargo.toml"
    expect_six from-the-wheel/bin/rankwise run -n 3 "target/debug/$1"
    echo "ok: $1"
}

python3 -m pip wheel --quiet --no-deps ./source
try_in_python from-the-wheel rankwise-*-abi3-*.whl
from-the-wheel/bin/rankwise install-mpi mpi
mpi/bin/mpicc source/bindings/mpi/tests/collectives.c -o collectives
from-the-wheel/bin/rankwise run -n 3 ./collectives
try_in_python pip-from-git "git+file://$repository"
try_in_rust cargo-from-git "rankwise = { git = \"file://$repository\" }"

(cd source && cargo package --quiet --locked --workspace --no-verify \
    --exclude verify --exclude rankwise-c --exclude rankwise-mpi --exclude rankwise-python)
patches='[patch.crates-io]'
for crate in target/package/*.crate; do
    tar -xzf "$crate"
    unpacked=$(basename "$crate" .crate)
    patches+=$'\n'"${unpacked%-*} = { path = \"../$unpacked\" }"
done
try_in_rust from-the-crates "rankwise = \"*\""$'\n'"$patches"

# Another crate, such as candle, may choose how cudarc is linked and for which CUDA.
for features in '"dynamic-linking", "cuda-12080"' '"dynamic-loading", "cuda-13000"'; do
    cudarc="cudarc = { version = \"0.19\", default-features = false, features = [$features] }"
    sed -i '/^cudarc/d' cargo-from-git/Cargo.toml
    echo "$cudarc" >>cargo-from-git/Cargo.toml
    cargo check --quiet --manifest-path cargo-from-git/Cargo.toml
    echo "ok: beside cudarc with $features"
done

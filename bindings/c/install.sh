#!/usr/bin/env bash
# Builds the C library, and installs it with its header and its pkg-config file.
#
#     install.sh PREFIX [CARGO-PROFILE]
#
# With DESTDIR set, the files go under that, as packagers expect.
set -euo pipefail
prefix=$(realpath -ms -- "${1:?usage: install.sh PREFIX [CARGO-PROFILE]}")
here=$(dirname "$(realpath "$0")")
cargo=(--locked --manifest-path "$here/Cargo.toml")

library=$(cargo build "${cargo[@]}" --profile "${2:-release}" --message-format json-render-diagnostics |
    grep -o '"[^"]*/librankwise_c\.so"' | tr -d '"' | tail -n 1)
package=$(cargo pkgid "${cargo[@]}")

root=${DESTDIR:-}$prefix
install -D -m 755 "$library" "$root/lib/librankwise.so.0"
ln -sf librankwise.so.0 "$root/lib/librankwise.so"
install -D -m 644 "$here/include/rankwise.h" "$root/include/rankwise.h"
install -D -m 644 /dev/stdin "$root/lib/pkgconfig/rankwise.pc" <<END
prefix=${prefix// /\\ }

Name: rankwise
Description: Collective communication
Version: ${package##*[#@]}
Cflags: -I\${prefix}/include
Libs: -L\${prefix}/lib -Wl,-rpath,\${prefix}/lib -lrankwise
END
echo "installed; add $prefix/lib/pkgconfig to PKG_CONFIG_PATH"

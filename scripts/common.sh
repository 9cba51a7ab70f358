# What the other scripts share. Source it; it moves to the repository's root.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/hiprofiler
# The test tools come last, so that they hide nothing that the machine has.
export PATH=$cache/python/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin:$cache/tools/bin:$cache/go/bin

fail() {
    echo "error: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of these Debian packages that are missing.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "warning: there is no apt here, so install your distribution's equivalents of: $*" >&2
        return
    fi
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} = 0 ] && return
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs conda-forge packages into a folder of the cache, unless that folder already has this very list.
install_conda_packages() {
    local folder=$cache/$1
    shift
    [ "$(cat "$folder/.packages" 2>/dev/null)" = "$*" ] && return
    command -v micromamba >/dev/null || fail "this needs micromamba on the PATH, to install $* from conda-forge"
    micromamba create --yes --quiet --channel conda-forge --prefix "$folder" "$@"
    echo "$*" >"$folder/.packages"
}

# A C compiler and Rust are all that the programs need.
set_up_build() {
    command -v cc >/dev/null || install_packages gcc libc6-dev
    command -v cargo >/dev/null || fail "this needs Rust 1.95 or later: install it with rustup"
}

# What the other scripts share. Source it; it moves to the repository's root.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/hiprofiler
# The test tools come last, so that they hide nothing that the machine has.
export PATH=$cache/python/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin:$cache/tools/bin:$cache/go/bin:$cache/postgresql/bin
PATH=$PATH:$cache/prometheus/bin:$cache/registry/bin

fail() {
    echo "error: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "error: there is no sudo here, so run this as root: $*" >&2
        return 1
    fi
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

# Unpacks a Debian package into a folder of the cache, since to install it would start a server: FOLDER PROGRAM PACKAGE
unpack_server() {
    local folder=$cache/$1
    if [ ! -x "$folder/bin/$2" ] && command -v apt-get >/dev/null; then
        rm -rf "$folder"
        mkdir -p "$folder"
        (cd "$folder" && apt-get download -qq "$3" && dpkg-deb --extract ./*.deb .)
        ln -s "$(dirname "$(find "$folder/usr" -path "*/bin/$2" | head -n 1)")" "$folder/bin"
    fi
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

# Whether the Rust on the PATH is this version or a later one.
has_rust() {
    local found
    found=$(rustc --version 2>/dev/null) && command -v cargo >/dev/null || return 1
    printf '%s\n' "$1" "$(cut -d ' ' -f 2 <<<"$found")" | sort --version-sort --check=quiet
}

# A C compiler and Rust are all that the programs need. The user's default toolchain is left as it is.
set_up_build() {
    local version
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    if ! cc -E -include stdio.h - </dev/null >/dev/null 2>&1; then
        install_packages gcc libc6-dev
    fi
    if has_rust "$version"; then
        return
    elif ! command -v rustup >/dev/null && command -v micromamba >/dev/null; then
        install_conda_packages rust "rust>=$version"
        PATH=$cache/rust/bin:$PATH
    else
        # Debian has this package from 13 on, and Ubuntu from 24.04.
        command -v rustup >/dev/null || install_packages rustup || true
        if rustup toolchain install "$version" --profile minimal --component clippy,rustfmt; then
            export RUSTUP_TOOLCHAIN=$version
        fi
    fi
    has_rust "$version" || fail "this needs Rust $version or later: install it from https://rustup.rs"
}

# The page's browser tests need Node 20, and Debian 12 has 18.
set_up_node() {
    has_node() { command -v npm >/dev/null && node -e 'process.exit(+(parseInt(process.versions.node) < 20))'; }
    if has_node; then
        return
    elif command -v micromamba >/dev/null; then
        install_conda_packages node 'nodejs>=20'
        PATH=$cache/node/bin:$PATH
    else
        install_packages nodejs npm
    fi
    has_node || fail "the tests need Node 20 or later: install it, or micromamba"
}

#!/bin/sh
# Builds the plugin, and runs it in the sandbox with two configs.
set -eu
cd "$(dirname "$0")"
hiprofiler plugin build

records=$(hiprofiler plugin test @NAME@.wasm --duration 0.1)
echo "$records" | grep -q '"threads":[1-9]' || { echo "FAILED: no record counts the threads"; exit 1; }

records=$(hiprofiler plugin test @NAME@.wasm --duration 0.1 --config 'min_load: 1e9')
[ -z "$records" ] || { echo "FAILED: min_load held nothing back"; exit 1; }

echo "passed"

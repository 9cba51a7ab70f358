# Builds the plugin and replays its cassettes at every push. A tag such as v0.1.0 also signs and publishes it.
#
# Set these in the repository's settings.
#   Variables: HIPROFILER_GIT (the URL of hiprofiler's repository), PLUGIN_REPOSITORY (HOST/TEAM/@NAME@), REGISTRY_USER
#   Secrets:   REGISTRY_PASSWORD, COSIGN_PRIVATE_KEY (the contents of cosign.key), COSIGN_PASSWORD
name: publish

on: [push, pull_request]

permissions:
  contents: read

jobs:
  plugin:
    runs-on: ubuntu-24.04
    defaults:
      run:
        shell: bash
    env:
      PLUGIN_REPOSITORY: ${{ vars.PLUGIN_REPOSITORY }}
    steps:
      - uses: actions/checkout@v4

      - name: Install hiprofiler
        env:
          HIPROFILER_GIT: ${{ vars.HIPROFILER_GIT }}
        run: |
          cargo install --locked --git "${HIPROFILER_GIT:?set this variable in the settings}" hiprofiler

      - name: Install the C toolchain
        if: hashFiles('Cargo.toml') == ''
        run: |
          sudo apt-get update
          sudo apt-get install -y clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32

      - name: Build
        run: |
          if [ -f Cargo.toml ]; then cargo test; fi
          hiprofiler plugin build --yes

      - name: Replay
        run: |
          if ! compgen -G '*.cassette'; then
            echo "::warning::No cassette is committed, so this only checks that a replay repeats a live run"
            hiprofiler plugin test @NAME@.wasm --duration 0.5 --record live.cassette
          fi
          for cassette in *.cassette; do
            echo "Replaying $cassette" >&2
            hiprofiler plugin test @NAME@.wasm --replay "$cassette"
          done

      - name: Log in
        if: startsWith(github.ref, 'refs/tags/v')
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${PLUGIN_REPOSITORY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"

      - name: Sign and push
        if: startsWith(github.ref, 'refs/tags/v')
        env:
          COSIGN_PRIVATE_KEY: ${{ secrets.COSIGN_PRIVATE_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: |
          version=${GITHUB_REF_NAME#v}
          if ! hiprofiler plugin inspect @NAME@.wasm | grep -Fx "@NAME@ $version"; then
            echo "::error::The tag says $version, and plugin.toml does not"
            exit 1
          fi
          hiprofiler plugin push @NAME@.wasm "oci://$PLUGIN_REPOSITORY:$version" --key env://COSIGN_PRIVATE_KEY

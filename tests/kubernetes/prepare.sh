# shellcheck shell=bash
# Sourced by the `run` scripts. Sets ALLOTTER_BINARY to a debug build unless it is set, and `tools` to an environment with pytest.
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")

if [[ -z ${ALLOTTER_BINARY:-} ]]; then
    cargo build --locked --manifest-path "$root/Cargo.toml" --package allotter --target-dir "$root/target"
    export ALLOTTER_BINARY=$root/target/debug/allotter
fi

tools=$root/target/kubernetes-tools
python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check --requirement "$root/tests/kubernetes/requirements.txt"

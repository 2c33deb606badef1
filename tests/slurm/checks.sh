#!/usr/bin/env bash
# Usage: checks.sh CASE RECORD
# Runs a file of cases/ in the current directory, on whichever cluster `sbatch` reaches.
# RECORD gets each check's command and result, each followed by a NUL.
set -uo pipefail
record=$2
patience=40

# Evaluates $1 in this shell, and records its stdout, its exit code and whether a failure had a message.
check() {
    eval "$1" >"$record.stdout" 2>"$record.stderr" </dev/null
    local status=$? message=
    ((status == 0)) || [[ ! -s $record.stderr ]] || message=" with a message"
    printf '%s\0%s\n[exit %s]\n\0' "$1" "$(<"$record.stdout")" "$status$message" >>"$record"
    printf '$ %s\n%s\n%s\n' "$1" "$(<"$record.stdout")" "$(<"$record.stderr")"
}

# Waits until a command succeeds, for `patience` seconds at most.
await() {
    local deadline=$((SECONDS + patience))
    until "$@"; do
        if ((SECONDS > deadline)); then
            echo "gave up waiting for: $*"
            return 1
        fi
        sleep 0.4
    done
}

prints() { [[ $("${@:2}") == "$1" ]]; }

# Sets `id`.
submit() { id=$(sbatch --parsable "$@"); }

running() { await prints RUNNING squeue -h -j "$1" -o %T; }

ended() {
    await prints '' squeue -h -j "$1" -o %T && return
    scancel "$1"
    return 1
}

# Runs a job to its end, and prints its default output file.
job() { submit "$@" && ended "$id" && cat "slurm-$id.out"; }

# Slurm's accounting lags by some seconds.
accounted() {
    local states
    states=$(sacct -nXP -j "$1" -o state) || return
    [[ -n $states && ! $states =~ PENDING|RUNNING|REQUEUED && $(wc -l <<<"$states") == "$2" ]]
}

# Prints the first word of a job's final state, and its exit code. For an array, $2 is the number of elements.
outcome() {
    ended "$1" && await accounted "$1" "${2:-1}" &&
        sacct -nXP -j "$1" -o state,exitcode | sed 's/ [^|]*//' | sort
}

# Prints these squeue fields of a job that is submitted with the other arguments and never starts.
held() {
    submit --hold "${@:2}" || return
    squeue -h -j "$id" -o "$1"
    scancel "$id"
}

# Writes an executable bash script from stdin.
script() { { echo '#!/bin/bash' && cat; } >"$1" && chmod +x "$1"; }

# shellcheck source=/dev/null
source "$1"
check 'true # the end'

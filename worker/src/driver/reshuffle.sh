#!/bin/sh
# Starts a test binary again and again, each time with the next seed, until it fails or its time is up.
seconds=$1 seed=$2 flag=$3 program=$4
shift 4
sleep "$seconds" >/dev/null 2>&1 &
timer=$!
trap 'kill "$timer" 2>/dev/null' EXIT
while "$program" "$flag$seed" "$@" || exit; do
  kill -0 "$timer" 2>/dev/null || break
  seed=$((seed + 1))
done

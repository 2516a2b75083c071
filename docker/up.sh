#!/usr/bin/env bash
# One run in containers: docker/up.sh [key=value ...]. Exits with the cloud's status.
# APTEVS_HOSTS is the number of vehicle hosts. After a failure, the same `out` goes on.
set -euo pipefail

out=runs/$(date +%Y-%m-%d_%H-%M-%S)_$$
export APTEVS_INPUT=$PWD APTEVS_SETTINGS=
for setting in "$@"; do
    case $setting in
        out=*) out=${setting#out=} ;;
        # Compose splits a command as a shell would, and runs none.
        *) APTEVS_SETTINGS+=" '$(printf %s "$setting" | sed "s/'/'\\\\''/g")'" ;;
    esac
done
[[ $out == /* ]] || out=$PWD/$out
project=aptevs-$(printf %s "$out" | cksum | cut -d ' ' -f 1)
compose() { docker compose --file "$(dirname "$0")/compose.yaml" --project-name "$project" "$@"; }

if [[ -e $out/config.yaml ]] && ! docker volume inspect "${project}_results" &>/dev/null; then
    echo "aptevs: out: $out already holds a run" >&2
    exit 2
fi

compose build prepare
cloud=
finish() {
    local status=$?
    compose stop
    if [[ $cloud ]]; then
        { mkdir -p "$out" && docker cp "$cloud:/mnt/results/run/." "$out"; } || status=1
        echo "Results: $out"
    fi
    compose down
    if ((status == 0)); then docker volume rm "${project}_results" "${project}_secrets"; fi
    exit "$status"
}
trap finish EXIT

edges=$(compose run --rm --no-TTY prepare | tail -n 1)
export APTEVS_EDGES=$edges
compose up --detach
cloud=$(compose ps --all --quiet cloud)
compose logs --follow --no-log-prefix cloud &
# A cloud that is only restarting has not exited.
while state=$(docker inspect --format '{{.State.Status}}' "$cloud") && [[ $state != exited ]]; do
    sleep 1
done
status=$(docker inspect --format '{{.State.ExitCode}}' "$cloud")
exit "$status"

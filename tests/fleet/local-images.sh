#!/usr/bin/env bash
# Make nightbench-test-{services,postgres,mail} without a registry: local-images.sh BASE_IMAGE BIN
# BIN is a folder with the programs weed and mailpit.
set -euo pipefail
here=$(dirname "$0")
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
cp "$2/weed" "$2/mailpit" "$here/start-postgres" "$context"
for stage in services postgres mail; do
    docker build --quiet --network host --file "$here/services.Dockerfile" --target $stage \
        --build-arg BASE_IMAGE="$1" --tag nightbench-test-$stage "$context"
done

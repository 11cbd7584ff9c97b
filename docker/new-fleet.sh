#!/usr/bin/env bash
# Write hub/.env and gpu-host/.env, with new secrets: new-fleet.sh PROJECT_FOLDER [HUB_ADDRESS]
# With no address the hub listens on loopback, and only a worker on the same machine can join.
set -euo pipefail
fail() { echo "new-fleet.sh: $1" >&2; exit 2; }
random() { head -c 32 /dev/urandom | od -An -tx1 | tr -d ' \n'; }

[ -f "${1:-}/nightbench.toml" ] || fail "give the folder that holds nightbench.toml"
project=$(realpath "$1")
hub=${2:-127.0.0.1}
[[ $hub =~ ^[0-9]+(\.[0-9]+){3}$ ]] || fail "give the hub's IPv4 address, not $hub"
[[ $project != *[\':]* ]] || fail "Compose cannot mount a path with ' or : in it"
cd "$(dirname "$0")"
for file in hub/.env gpu-host/.env; do
    [ ! -e $file ] || fail "$PWD/$file exists, and is left as it is"
done

umask 077
shared="PROJECT_FOLDER='$project'
REDIS_PASSWORD=$(random)
AWS_ACCESS_KEY_ID=$(random | head -c 20)
AWS_SECRET_ACCESS_KEY=$(random)"

cat > hub/.env <<END
$shared
AWS_ENDPOINT_URL=http://storage:8333
COMPOSE_PROFILES=storage,trial
FLEET_BIND=$hub
ADMIN_PASSWORD=$(random)
POSTGRES_PASSWORD=$(random)
JWT_SECRET=$(random)
API_SECRET=$(random)
FERNET_KEY=$(head -c 32 /dev/urandom | base64 | tr '+/' '-_')
END

cat > gpu-host/.env <<END
$shared
AWS_ENDPOINT_URL=http://$hub:8333
HUB=$hub
END
echo "Wrote $PWD/hub/.env and $PWD/gpu-host/.env. Airflow's user is admin, with ADMIN_PASSWORD."

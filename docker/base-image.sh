#!/usr/bin/env bash
# Make a minimal Debian base image without a registry: base-image.sh TAG [docker|podman]
# Needs root and debootstrap.
set -euo pipefail
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=ca-certificates,python3-venv trixie "$root" >&2
rm -rf "$root"/var/cache/apt/archives/*.deb
# Trust what this machine trusts, since its package mirrors may be private ones.
bundle=/usr/local/share/host-certificates.pem
cp /etc/ssl/certs/ca-certificates.crt "$root$bundle"
tar -C "$root" -c . | "${2:-docker}" import \
    --change "ENV PIP_CERT=$bundle" --change "ENV SSL_CERT_FILE=$bundle" \
    --change "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" - "$1"

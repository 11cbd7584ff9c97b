#!/bin/sh
# The steps of harness.Dockerfile. They use the network only for what the base image lacks.
#   install-missing.sh python          the environment that measures
#   install-missing.sh apt PACKAGE...
set -eu
venv=/opt/nightbench/venv

apt_packages() {
    # With no lists of packages, apt can find only the installed ones.
    apt-get install --simulate -o Dir::State::Lists=/nonexistent "$@" >/dev/null 2>&1 && return
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
    rm -rf /var/lib/apt/lists/*
}

ask_python() { python3 -c "$1" 2>/dev/null; }

python_environment() {
    # The base's Python may itself be a virtual environment, which --system-site-packages skips.
    inherited=$(ask_python 'import site
for folder in site.getsitepackages(): print(f"import site; site.addsitedir({folder!r})")') || true

    packages=ca-certificates
    ask_python 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' \
        || packages="$packages python3-dev"
    ask_python 'import ensurepip' || ask_python 'import pip' || packages="$packages python3-venv"
    apt_packages $packages

    if ask_python 'import ensurepip'; then
        python3 -m venv $venv
    else
        python3 -m venv --without-pip $venv
        printf '#!/bin/sh\nexec %s -m pip "$@"\n' $venv/bin/python > $venv/bin/pip
        chmod 755 $venv/bin/pip
    fi
    folder=$($venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    printf '%s\n' "$inherited" > "$folder/base-image.pth"

    # Each line has a package, the oldest release that will do, and the one to install otherwise.
    wanted=
    while read -r name oldest pinned; do
        $venv/bin/pip install --no-index "$name>=$oldest" >/dev/null 2>&1 || wanted="$wanted $name==$pinned"
    done <<END
numpy 1.26 2.4.6
scipy 1.11 1.17.1
nvidia-ml-py 12.535 13.620.70
absl-py 2.1 2.3.1
ninja 1.11 1.13.0
END
    [ -z "$wanted" ] || $venv/bin/pip install $wanted
}

case ${1:-} in
python) python_environment ;;
apt) shift && apt_packages "$@" ;;
*) echo "usage: install-missing.sh python | apt PACKAGE..." >&2 && exit 2 ;;
esac

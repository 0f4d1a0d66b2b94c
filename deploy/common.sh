# shellcheck shell=sh disable=SC2034
# What install.sh and bundle.sh share.

PYTHON=${PYTHON:-/usr/bin/python3}
PACKAGES="python3 python3-venv libportaudio2 alsa-utils ca-certificates procps"
SOURCE=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
LOCK=$SOURCE/deploy/requirements.lock

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# A bundle's wheels and packages fit one release of one system on one kind of processor.
platform() {
    # shellcheck source=/dev/null
    (. /etc/os-release && echo "$ID-${VERSION_ID:-rolling}-$(dpkg --print-architecture)")
}

# make_venv FOLDER
make_venv() {
    "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "$PYTHON is older than 3.11; use Debian 12 or Ubuntu 24.04, or set PYTHON to a newer one"
    "$PYTHON" -m venv "$1" || fail "cannot make a virtual environment; install python3-venv"
}

# copy_support_files FOLDER
copy_support_files() {
    mkdir -p "$1"
    (cd "$SOURCE" && cp -R deploy docs systemd README.md LICENSE "$1")
}

command -v apt-get >/dev/null || fail "this needs Debian or Ubuntu"

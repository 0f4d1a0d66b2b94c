#!/bin/sh
# Installs or upgrades idlerwatch from the checkout or offline bundle that holds this script.
set -eu
umask 022
# shellcheck source=deploy/common.sh
. "$(dirname -- "$0")/common.sh"

PREFIX=/opt/idlerwatch
ETC=/etc/idlerwatch
DATA=/var/lib/idlerwatch
UNITS=/etc/systemd/system
COMMAND=/usr/local/bin/idlerwatch
SERVICES="idlerwatch idlerwatch-hub"
USAGE="usage: install.sh [--uninstall]   (configuration and data are always kept)"

is_bundle() { [ -f "$SOURCE/PLATFORM" ]; }
systemd_runs() { [ -d /run/systemd/system ]; }
service_runs() { systemd_runs && systemctl --quiet is-active "$1"; }

# config_of SERVICE
config_of() {
    if [ "$1" = idlerwatch-hub ]; then echo "$ETC/hub.toml"; else echo "$ETC/site.toml"; fi
}

# accepts RELEASE CONFIG
accepts() { runuser -u idlerwatch -- "$1/bin/idlerwatch" check --offline --config "$2"; }

check_bundle() {
    [ "$(cat "$SOURCE/PLATFORM")" = "$(platform)" ] ||
        fail "this bundle is for $(cat "$SOURCE/PLATFORM"), but this computer is $(platform)"
    (cd "$SOURCE" && sha256sum --quiet --check SHA256SUMS) ||
        fail "the bundle is damaged; copy it again"
}

install_packages() {
    missing=
    for package in $PACKAGES; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    set -- # from here on, the arguments are apt's options
    if is_bundle; then
        ln -s "$SOURCE/debs" "$scratch/debs" # apt cannot take a path with a space
        mkdir -p "$scratch/lists/partial" "$scratch/none"
        echo "deb [trusted=yes] file:$scratch/debs ./" >"$scratch/bundle.list"
        set -- -o "Dir::Etc::SourceList=$scratch/bundle.list" -o APT::Sandbox::User=root \
            -o "Dir::Etc::SourceParts=$scratch/none" -o "Dir::State::Lists=$scratch/lists"
    fi
    apt-get -qq "$@" update
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" install --no-install-recommends --no-remove $missing
}

# install_libraries_and_program PIP
install_libraries_and_program() {
    set -- "$1" install --quiet --no-cache-dir --disable-pip-version-check --no-deps
    if is_bundle; then
        "$@" --no-index "$SOURCE"/wheels/*.whl
    else
        "$@" --require-hashes --requirement "$LOCK" && "$@" "$SOURCE"
    fi
}

# Each release has its own folder, so the running one is untouched until the new one is proved.
build_release() {
    unfinished=$(mktemp -d "$PREFIX/release-$(date +%Y%m%d)-XXXX")
    chmod 755 "$unfinished"
    make_venv "$unfinished"
    install_libraries_and_program "$unfinished/bin/pip" ||
        fail "pip failed, and nothing was changed; without internet, use an offline bundle"
    copy_support_files "$unfinished/share"
}

create_user_and_folders() {
    getent passwd idlerwatch >/dev/null ||
        useradd --system --user-group --groups audio --home-dir "$DATA" \
            --shell /usr/sbin/nologin idlerwatch
    [ -d "$DATA" ] || install -d -m 700 -o idlerwatch -g idlerwatch "$DATA"
    [ -d "$ETC" ] || install -d -m 750 -g idlerwatch "$ETC"
    [ -e "$ETC/site.toml" ] || install -m 640 -g idlerwatch "$SOURCE/deploy/site.toml" "$ETC"
    if [ ! -e "$ETC/web-password" ]; then
        "$PYTHON" -c 'import secrets; print(secrets.token_urlsafe(18))' >"$scratch/web-password"
        install -m 640 -g idlerwatch "$scratch/web-password" "$ETC"
    fi
}

# A configuration that already fails, with nothing running on it, is no reason to stop.
require_accepted_configs() {
    for service in $SERVICES; do
        config=$(config_of "$service")
        if [ ! -e "$config" ] || accepts "$unfinished" "$config"; then continue; fi
        if service_runs "$service" || accepts "$previous" "$config" >/dev/null 2>&1; then
            fail "nothing was replaced. Change $config as the line above says, then run this again." \
                "Do not restart the old release in between: it may not know the new keys."
        fi
    done
}

# A new release may convert the data when it starts, so going back needs the data as it was.
back_up_running_services() {
    running=
    for service in $SERVICES; do
        service_runs "$service" || continue
        running="$running $service"
        "$unfinished/bin/idlerwatch" backup "$PREFIX/$service-before-upgrade.zip" --force \
            --config "$(config_of "$service")" ||
            fail "nothing was replaced, because the data could not be backed up first"
    done
}

restart_running_services() {
    for service in $running; do
        systemctl restart "$service" || return 1
    done
}

go_back() {
    for service in $running; do
        systemctl stop "$service" || true
        "$release/bin/idlerwatch" restore "$PREFIX/$service-before-upgrade.zip" --force \
            --config "$(config_of "$service")" || true
    done
    switch_to "$previous"
    unfinished=$release
    restart_running_services ||
        fail "the new release did not start, and nor does the old one; see journalctl -u $service"
    fail "the new release did not start, so the old one is back; see journalctl -u 'idlerwatch*'"
}

# switch_to RELEASE
switch_to() {
    ln -sfn "$1" "$PREFIX/next"
    mv -T "$PREFIX/next" "$PREFIX/current"
    ln -sfn "$PREFIX/current/bin/idlerwatch" "$COMMAND"
    install -D -m 644 -t "$UNITS" "$1"/share/systemd/*.service
    if systemd_runs; then systemctl daemon-reload; fi
}

dashboard_is_open() {
    "$PYTHON" - "$ETC/site.toml" 2>/dev/null <<'PYTHON'
import pathlib, sys, tomllib
web = tomllib.loads(pathlib.Path(sys.argv[1]).read_text("utf-8-sig")).get("web", {})
sys.exit("password_file" in web or not web.get("enabled", True))
PYTHON
}

say_what_is_next() {
    if [ -z "$previous" ]; then
        echo "Installed. The dashboard's password is in $ETC/web-password."
        echo "Describe your site in $ETC/site.toml, then run:"
        echo "    sudo -u idlerwatch idlerwatch check"
        echo "    sudo systemctl enable --now idlerwatch"
    else
        echo "Upgraded. Configuration and data are kept."
    fi
    if dashboard_is_open; then
        echo "Any user of this PC can play clips and clear alarms. A password has been made: add"
        echo "password_file = \"web-password\" under [web] in $ETC/site.toml, and reload."
    fi
}

install_or_upgrade() {
    if is_bundle; then check_bundle; fi
    echo "Installing system packages..."
    install_packages
    create_user_and_folders
    echo "Installing idlerwatch and its Python libraries..."
    mkdir -p "$PREFIX"
    build_release
    runuser -u idlerwatch -- "$unfinished/bin/idlerwatch" --help >/dev/null ||
        fail "the idlerwatch user cannot run the new release; is $PYTHON in someone's home folder?"
    previous=$(readlink "$PREFIX/current" || true)
    running=
    if [ -n "$previous" ]; then
        require_accepted_configs
        back_up_running_services
    fi
    release=$unfinished
    unfinished=
    switch_to "$release"
    restart_running_services || go_back
    for old in "$PREFIX"/release-*; do
        [ "$old" = "$release" ] || rm -rf "$old"
    done
    say_what_is_next
}

uninstall() {
    for service in $SERVICES; do
        if [ -e "$UNITS/$service.service" ] && systemd_runs; then systemctl stop "$service"; fi
        rm -f "$UNITS/$service.service" "$UNITS/multi-user.target.wants/$service.service"
    done
    rm -rf "$COMMAND" "$PREFIX"/release-* "$PREFIX/current" "$PREFIX"/*-before-upgrade.zip
    rmdir "$PREFIX" 2>/dev/null || true
    if systemd_runs; then systemctl daemon-reload; fi
    echo "Uninstalled. Kept: $ETC, $DATA* and the idlerwatch user who owns them."
}

case "$*" in
"") action=install_or_upgrade ;;
--uninstall) action=uninstall ;;
-h | --help) echo "$USAGE" && exit ;;
*) fail "$USAGE" ;;
esac
[ "$(id -u)" = 0 ] || fail "run this as root, with sudo"
[ "$action" = uninstall ] || is_bundle || [ -f "$SOURCE/pyproject.toml" ] ||
    fail "run the install.sh of a checkout or an unpacked bundle"
exec 9>/run/idlerwatch-install.lock
flock -n 9 || fail "another install.sh is running"
cd /
scratch=$(mktemp -d)
unfinished= # a release that is removed if this script ends before it is in use
trap 'rm -rf "$scratch" ${unfinished:+"$unfinished"}' EXIT
trap 'exit 1' HUP INT TERM
$action

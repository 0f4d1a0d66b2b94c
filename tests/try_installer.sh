#!/bin/sh
# Tries the installer and the offline bundle in two fresh Debian roots, which it leaves in FOLDER.
# It needs root, debootstrap and the network, and takes a few minutes.
set -eu
[ $# -ge 1 ] || { echo "usage: try_installer.sh NEW_FOLDER [SUITE]" && exit 1; }
checkout=$(cd "$(dirname "$0")/.." && pwd)
mkdir "$1"
cd "$1"

# within ROOT COMMAND: the root called offline has no network. Nothing outlives the command.
within() {
    network=
    [ "$1" = online ] || network=--net
    echo "== $1: $2"
    unshare --mount --pid --fork $network --root "$1" --mount-proc \
        env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin PIP_CERT=/host-ca.crt sh -ec "$2"
}

# diagnoses ROOT: the service's user runs the daemon on a recording, and asks it how it is.
diagnoses() {
    cat >"$1/etc/idlerwatch/site.toml" <<'TOML'
site = "trial"
web.enabled = false
[[conveyor]]
name = "cv01"
[[conveyor.idler]]
name = "kept-idler"
file = "/usr/share/sounds/alsa/Noise.wav"
TOML
    within "$1" 'runuser -u idlerwatch -- idlerwatch devices || true
        runuser -u idlerwatch -- timeout 15 idlerwatch run & sleep 12
        runuser -u idlerwatch -- idlerwatch status | grep kept-idler; wait'
}

debootstrap --variant=minbase --include=systemd "${2:-bookworm}" online >debootstrap.log
cp /etc/hosts online/etc/
cp /etc/ssl/certs/ca-certificates.crt online/host-ca.crt
cp -a online offline
mkdir online/src
(cd "$checkout" && git ls-files -z | xargs -0 tar -c) | tar -x -C online/src

within online '/src/deploy/install.sh >/install.log; tail -3 /install.log'
within online 'systemd-analyze verify --recursive-errors=no idlerwatch.service idlerwatch-hub.service'
within online 'stat -c "%U:%G %a" /var/lib/idlerwatch | grep "idlerwatch:idlerwatch 700"'
within online 'stat -c "%U:%G %a" /etc/idlerwatch/web-password | grep "root:idlerwatch 640"'
within online 'install -m 640 -g idlerwatch /src/deploy/hub.toml /etc/idlerwatch
    runuser -u idlerwatch -- idlerwatch check --offline --config /etc/idlerwatch/hub.toml'
within online 'runuser -u idlerwatch -- idlerwatch check --offline; systemctl enable idlerwatch'
diagnoses online
within online 'install -d -o nobody /out; runuser -u nobody -- /src/deploy/bundle.sh /out'

mkdir "offline/usb stick"
tar -xf online/out/*.tar.gz -C "offline/usb stick" --strip-components=1
within offline '"/usb stick/deploy/install.sh" >/install.log; tail -3 /install.log'
diagnoses offline

kept='find /etc/idlerwatch /var/lib/idlerwatch -type f -exec sha256sum {} +'
within offline "$kept >/kept; readlink /opt/idlerwatch/current >/first"
# The old release becomes one that lets a password cross the network in the clear.
within offline 'cp -p /etc/idlerwatch/site.toml /good
    printf "[mqtt]\nurl = \"mqtt://pc1:word@broker.invalid\"\n" >>/etc/idlerwatch/site.toml
    ln -sf /bin/true /opt/idlerwatch/current/bin/idlerwatch
    if "/usb stick/deploy/install.sh" 2>/refusal; then exit 1; fi; grep allow_plaintext /refusal
    ls -d /opt/idlerwatch/release-* | cmp - /first; cp -p /good /etc/idlerwatch/site.toml'
# The daemon is running, and the new release spoils the history and fails to start.
cat >offline/usr/local/bin/systemctl <<'SCRIPT'
#!/bin/sh
case "$*" in
*is-active*hub) exit 3 ;;
restart*) readlink /opt/idlerwatch/current | cmp -s - /first ||
    { echo spoilt >/var/lib/idlerwatch/history.sqlite && exit 1; } ;;
esac
SCRIPT
chmod +x offline/usr/local/bin/systemctl
within offline 'mkdir -p /run/systemd/system; cp -a /var/lib/idlerwatch /data
    if "/usb stick/deploy/install.sh" 2>/refusal; then exit 1; fi; grep "old one is back" /refusal
    ls -d /opt/idlerwatch/release-* | cmp - /first
    runuser -u idlerwatch -- grep -q "SQLite format" /var/lib/idlerwatch/history.sqlite
    rm -r /run/systemd/system /usr/local/bin/systemctl /var/lib/idlerwatch; mv /data /var/lib/idlerwatch'
within offline '"/usb stick/deploy/install.sh"; sha256sum -c /kept
    if readlink /opt/idlerwatch/current | cmp -s - /first; then exit 1; fi
    ls -d /opt/idlerwatch/release-* | wc -l | grep -x 1; idlerwatch --help >/dev/null'
within offline 'systemctl enable idlerwatch; "/usb stick/deploy/install.sh" --uninstall
    sha256sum -c /kept; test ! -e /opt/idlerwatch
    if find /usr/local /etc/systemd -name "idlerwatch*" | grep .; then exit 1; fi'
within offline 'echo x >>"/usb stick/README.md"; ! "/usb stick/deploy/install.sh"'
echo "The installer passed."

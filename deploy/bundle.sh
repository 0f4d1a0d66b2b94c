#!/bin/sh
# Packs idlerwatch with every wheel and Debian package that it needs, for a site with no internet.
# Run it in a checkout, after `apt-get update`, on the same system and processor as the site's PC.
set -eu
umask 022
# shellcheck source=deploy/common.sh
. "$(dirname -- "$0")/common.sh"

case "${1:--}" in
-*) fail "usage: bundle.sh OUT_FOLDER" ;;
esac
mkdir -p "$1"
name=idlerwatch-$(sed -n 's/^version = "\(.*\)"/\1/p' "$SOURCE/pyproject.toml")-$(platform)
archive=$(cd "$1" && pwd)/$name.tar.gz
scratch=$(mktemp -d)
trap 'rm -rf "$scratch" "$archive.part"' EXIT
trap 'exit 1' HUP INT TERM
bundle=$scratch/$name
copy_support_files "$bundle"
platform >"$bundle/PLATFORM"

echo "Collecting Python wheels..."
make_venv "$scratch/venv"
collect() {
    "$scratch/venv/bin/pip" wheel --quiet --disable-pip-version-check --no-deps \
        --wheel-dir "$bundle/wheels" "$@"
}
collect --require-hashes --requirement "$LOCK"
collect "$SOURCE"

echo "Collecting system packages..."
mkdir -p "$bundle/debs/partial"
# apt is told that nothing is installed, so that it fetches every dependency too.
: >"$scratch/nothing-installed"
# shellcheck disable=SC2086
apt-get -qq -o "Dir::State::status=$scratch/nothing-installed" -o Debug::NoLocking=true \
    -o "Dir::Cache::Archives=$bundle/debs" -o Dir::Cache::pkgcache= -o APT::Sandbox::User=root \
    install --download-only --no-install-recommends $PACKAGES
cd "$bundle/debs"
rm -rf partial lock
# The index that lets apt on site use this folder as a repository.
for deb in *.deb; do
    file=$(echo "$deb" | tr % _) # apt would read % in a name as an escape
    [ "$file" = "$deb" ] || mv "$deb" "$file"
    dpkg-deb --field "$file"
    printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' \
        "$file" "$(wc -c <"$file")" "$(sha256sum <"$file" | cut -d ' ' -f 1)"
done >Packages

cd "$bundle"
find . -type f -exec sha256sum {} + >"$scratch/SHA256SUMS"
mv "$scratch/SHA256SUMS" .
tar -C "$scratch" --owner=0 --group=0 -czf "$archive.part" "$name"
mv "$archive.part" "$archive"
echo "Wrote $archive"
echo "On site: tar xf $name.tar.gz && sudo $name/deploy/install.sh"

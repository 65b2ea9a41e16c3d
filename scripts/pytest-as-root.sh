#!/usr/bin/env bash
# The part of scripts/test that runs as root. Its arguments are pytest's.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

readonly PROFILE=hutch-tests-$$
PATH+=:/usr/sbin:/sbin
wrapper=()

clean_up() {
	if ((${#wrapper[@]} > 0)); then
		namespace_profiles "$PROFILE" | apparmor_parser --remove || true
	fi
	# `cmake --install` writes a manifest in the build folder, and the emulated host's disk is cached.
	for folder in "$HUTCH_BUILD" "$cache"; do
		chown --recursive --no-dereference --from=0 --reference="$folder" "$folder"
	done
}

trap clean_up EXIT
if apparmor_restricts_namespaces; then
	say "AppArmor restricts user namespaces here; the tests run under a profile that allows them"
	namespace_profiles "$PROFILE" | apparmor_parser --replace
	wrapper=(aa-exec --profile "$PROFILE" --)
fi
PYTHONDONTWRITEBYTECODE=1 "${wrapper[@]}" pytest -p no:cacheprovider --durations=10 "$@" tests

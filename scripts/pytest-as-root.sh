#!/usr/bin/env bash
# The part of scripts/test that runs as root. Its arguments are pytest's.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

readonly PROFILE=hutch-tests-$$
PATH+=:/usr/sbin:/sbin
wrapper=()

# The shipped profile under a name of our own, and with no path: it is entered by that name.
named_profile() {
	sed -E "s/^profile hutch(\S*) \S+/profile $PROFILE\1/" "$repository/packaging/apparmor/hutch"
}

clean_up() {
	if ((${#wrapper[@]} > 0)); then
		named_profile | apparmor_parser --remove || true
	fi
	# `cmake --install` writes a manifest in the build folder, and the emulated host's disk is cached.
	for folder in "$HUTCH_BUILD" "$cache"; do
		chown --recursive --no-dereference --from=0 --reference="$folder" "$folder"
	done
}

trap clean_up EXIT
if apparmor_restricts_namespaces; then
	say "AppArmor restricts user namespaces here; the tests run under a profile that allows them"
	named_profile | apparmor_parser --replace
	wrapper=(aa-exec --profile "$PROFILE" --)
fi
# Each test has a time limit of its own (pyproject.toml). This one is for a hang between tests.
PYTHONDONTWRITEBYTECODE=1 "${wrapper[@]}" timeout --foreground --verbose --kill-after=1m 55m \
	pytest -p no:cacheprovider --durations=10 "$@" tests

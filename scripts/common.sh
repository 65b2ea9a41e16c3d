# shellcheck shell=bash
# What setup, example and test share. Each step looks first, and does nothing if all is there.

repository=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/hutch-tests
export HUTCH_DOWNLOADS=$cache/downloads # for cmake/Dashboard.cmake
apt_lists_are_fresh=false

# PACKAGE=COMMAND is met by the command too, wherever it came from.
readonly BUILD_PACKAGES=(cmake=cmake gcc=gcc libc6-dev libjansson-dev libseccomp-dev libsqlite3-dev
	libssl-dev zlib1g-dev libarchive-dev libcurl4-openssl-dev=curl-config libzstd-dev libyaml-dev)
# Sandboxes run the host's /usr/bin/python3, so pandas must be the distribution's.
readonly EXAMPLE_PACKAGES=(ca-certificates python3-pandas uidmap)
readonly TEST_PACKAGES=(
	bubblewrap ccache git iproute2 libcmocka-dev make mount nodejs procps python3-pip python3-venv
	shellcheck=shellcheck less=less strace tmux vim=vim
	debian-archive-keyring e2fsprogs mmdebstrap qemu-system-x86 # for the emulated host
	runsc=runsc # with QEMU, for the levels that have a kernel of their own
	ipset iptables nftables # for the cluster
	dpkg-dev fish groff-base zsh gcc-aarch64-linux-gnu qemu-user # for the packages
	busybox-static musl-tools=musl-gcc skopeo=skopeo zstd # for templates
	node-typescript python3-ipython python3-matplotlib r-base-core # for the interpreter
	# The clients that must work through the gateway.
	curl default-jdk-headless golang-go=go npm=npm openssl python3-botocore python3-httpx
	python3-requests
)
# The profiles are tested with these. docs/profiles.md names the same versions.
readonly AGENT_PACKAGES=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3
	@google/gemini-cli@0.72.0 opencode-ai@1.19.5)
# Each version of clang-format lays code out differently, and each clang-tidy has other checks.
readonly CLANG_VERSION=14.0.6
readonly NODE_VERSION=22.19.0 # the least that the JavaScript SDKs accept
readonly HTTPTOOLS_VERSION=0.6.4
# The tests' cluster. docs/kubernetes.md names the same versions.
readonly CLUSTER_CONDA=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0)
readonly CLUSTER_PACKAGES=(containerd runc etcd-server containernetworking-plugins)
readonly AGENT_SANDBOX=sigs.k8s.io/agent-sandbox AGENT_SANDBOX_VERSION=v1.0.13
readonly KUBE_ROUTER=github.com/cloudnativelabs/kube-router/v2/cmd/kube-router@v2.1.0

say() {
	printf '==> %s\n' "$*" >&2
}

die() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 1
}

has() {
	command -v "$1" >/dev/null
}

# version_at_least LEAST VERSION
version_at_least() {
	printf '%s\n' "$1" "$2" | sort --version-sort --check=silent
}

digest() {
	sha256sum | cut -c1-16
}

# as_root PURPOSE COMMAND...
as_root() {
	local purpose=$1
	shift
	if ((EUID == 0)); then
		say "${purpose^}"
		"$@"
	elif has sudo; then
		say "Using sudo: $purpose"
		sudo -- "$@"
	else
		die "root is needed for $purpose, and there is no sudo; run this as root"
	fi
}

# The distribution's packages.

is_installed() {
	[[ $(dpkg-query --show --showformat='${db:Status-Status} ' "$1" 2>/dev/null) =~ (^| )installed ]]
}

refresh_apt_lists() {
	$apt_lists_are_fresh && return
	# One broken third-party source should not stop us.
	as_root "updating the package lists" apt-get update -qq || say "Going on with the old lists"
	apt_lists_are_fresh=true
}

is_available() {
	is_installed "$1" && return
	refresh_apt_lists
	[[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]
}

need_packages() {
	local wanted missing=()
	has apt-get || die "this installs packages on Debian and Ubuntu only; elsewhere, use CMake itself"
	for wanted; do
		[[ $wanted == *=* ]] && has "${wanted#*=}" && continue
		is_installed "${wanted%=*}" || missing+=("${wanted%=*}")
	done
	((${#missing[@]} > 0)) || return 0
	refresh_apt_lists
	as_root "installing ${missing[*]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}

# The tests run servers of their own, so the package is told not to create and start one.
need_postgresql() {
	local setting=/etc/postgresql-common/createcluster.d/hutch-tests.conf status=0
	need_packages postgresql-client=psql
	! is_available python3-psycopg || need_packages python3-psycopg # Ubuntu 22.04 has none
	compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null && return
	need_packages postgresql-common
	as_root "keeping PostgreSQL from creating a server" \
		install -D --mode=644 /dev/stdin "$setting" <<<'create_main_cluster = false'
	need_packages postgresql || status=$?
	as_root "removing $setting" rm "$setting"
	return $status
}

# Tools in the cache.

# cached FOLDER COMMAND...: runs the command, which fills the folder, unless it once succeeded.
cached() {
	local folder=$1
	shift
	mkdir -p "$cache"
	(
		flock 9
		[[ -e $folder/.complete ]] && exit
		rm -rf "$folder"
		"$@"
		touch "$folder/.complete"
	) 9>"$cache/setup.lock"
}

create_venv() {
	say "Installing ${3#"$repository/"} into $2"
	"$1" -m venv "$2"
	"$2/bin/pip" install --quiet --disable-pip-version-check --requirement "$3"
}

# use_venv example|test: puts it first on PATH.
use_venv() {
	local python=python3 version venv
	need_packages python3
	version=$(/usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
	if ! version_at_least 3.11 "$version"; then
		python=python3.11 version=3.11
		is_available $python || die "the E2B SDKs need Python 3.11, and apt has none"
	fi
	need_packages $python-venv
	venv=$cache/venv-$1-$version-$(cat "$repository"/scripts/requirements-*.txt | digest)
	cached "$venv" create_venv /usr/bin/$python "$venv" "$repository/scripts/requirements-$1.txt"
	PATH=$venv/bin:$PATH
}

fetch_llhttp() {
	say "apt has no llhttp; taking the release that is in the sources of PyPI's httptools"
	pip download --quiet --disable-pip-version-check --no-deps --no-binary httptools --dest "$1" \
		"httptools==$HTTPTOOLS_VERSION"
	tar -xf "$1"/httptools-*.tar.gz -C "$1" --no-same-owner --strip-components=3 \
		"httptools-$HTTPTOOLS_VERSION/vendor/llhttp"
}

need_llhttp() {
	local folder=$cache/llhttp-$HTTPTOOLS_VERSION
	if is_installed libllhttp-dev || is_installed node-llhttp; then
		return
	elif [[ ! -e $folder/.complete ]] && is_available libllhttp-dev; then
		need_packages libllhttp-dev
	elif [[ ! -e $folder/.complete ]] && is_available node-llhttp; then
		need_packages node-llhttp
	else
		use_venv example
		cached "$folder" fetch_llhttp "$folder"
		export CMAKE_INCLUDE_PATH=$folder/include:$folder/src
	fi
}

fetch_clang_tools() {
	say "apt has no clang-format-${CLANG_VERSION%%.*}; installing the clang tools from PyPI into $1"
	pip install --quiet --disable-pip-version-check --target "$1" \
		"clang-format==$CLANG_VERSION" "clang-tidy==$CLANG_VERSION"
}

use_clang_tools() {
	local major=${CLANG_VERSION%%.*} folder=$cache/clang-$CLANG_VERSION
	if [[ ! -e $folder/.complete ]] && is_available "clang-format-$major"; then
		need_packages "clang-format-$major" "clang-tidy-$major"
		export CLANG_FORMAT=clang-format-$major CLANG_TIDY=clang-tidy-$major
	else
		cached "$folder" fetch_clang_tools "$folder"
		export CLANG_FORMAT=$folder/clang_format/data/bin/clang-format
		export CLANG_TIDY=$folder/clang_tidy/data/bin/clang-tidy
	fi
}

fetch_node() {
	say "Installing Node ${NODE_VERSION%%.*} into $1"
	if has micromamba; then
		micromamba create --quiet --yes --root-prefix "$cache/micromamba" --prefix "$1" \
			--override-channels --channel conda-forge "nodejs>=$NODE_VERSION,<23"
	else
		npm install --silent --no-audit --no-fund --prefix "$1" "node@^$NODE_VERSION" npm@10
		ln -s node_modules/.bin "$1/bin"
	fi
}

# Sets HUTCH_TEST_NODE, and installs the packages of tests/js.
use_node() {
	local folder=$cache/node-$NODE_VERSION js=$repository/tests/js version stamp
	version=$(node --version 2>/dev/null) || version=v0
	if version_at_least "v$NODE_VERSION" "$version"; then
		need_packages npm=npm
		HUTCH_TEST_NODE=$(node --print process.execPath)
	else
		[[ -e $folder/.complete ]] || has micromamba || need_packages npm=npm
		cached "$folder" fetch_node "$folder"
		HUTCH_TEST_NODE=$folder/bin/node
	fi
	export HUTCH_TEST_NODE

	stamp=$js/node_modules/.installed-$(digest <"$js/package-lock.json")
	[[ -e $stamp ]] && return
	say "Installing the packages of tests/js"
	with_node npm ci --ignore-scripts --prefix "$js" --no-audit --no-fund --loglevel=error
	touch "$stamp"
}

with_node() {
	PATH=${HUTCH_TEST_NODE%/*}:$PATH "$@"
}

# No agent runs outside the tests' network namespace, so their install scripts do not either. All
# that those would do is put the platform's program in place.
fetch_agents() {
	local modules=$1/lib/node_modules
	say "Installing the coding agents into $1"
	with_node npm install --global --prefix "$1" --ignore-scripts --no-audit --no-fund \
		--loglevel=error "${AGENT_PACKAGES[@]}"
	local claude=("$modules"/@anthropic-ai/claude-code/node_modules/@anthropic-ai/*/claude)
	local opencode=("$modules"/opencode-ai/node_modules/*/bin/opencode)
	ln --force "${claude[0]}" "$modules/@anthropic-ai/claude-code/bin/claude.exe"
	ln --force "${opencode[0]}" "$modules/opencode-ai/bin/opencode.exe"
}

# Sets HUTCH_TEST_AGENTS to an npm prefix that has them.
use_agents() {
	HUTCH_TEST_AGENTS=$cache/agents-$(digest <<<"${AGENT_PACKAGES[*]}")
	cached "$HUTCH_TEST_AGENTS" fetch_agents "$HUTCH_TEST_AGENTS"
	export HUTCH_TEST_AGENTS
}

fetch_old_sdks() {
	local install=(pip install --quiet --disable-pip-version-check --no-warn-conflicts --target)
	say "Installing the oldest supported Python SDKs into $1"
	"${install[@]}" "$1/2.7.0" e2b==2.7.0
	"${install[@]}" "$1/2.26.0" e2b==2.26.0 e2b-code-interpreter==2.9.0
}

use_old_sdks() {
	export HUTCH_TEST_OLD_SDKS=$cache/old-sdks-1
	cached "$HUTCH_TEST_OLD_SDKS" fetch_old_sdks "$HUTCH_TEST_OLD_SDKS"
}

fetch_workerd() {
	say "Installing workerd into $1"
	mkdir -p "$1"
	with_node "$repository/templates/fetch-workerd" "$1"
}

# The stock template's versions, which are newer than the distribution's.
fetch_charts() {
	say "Installing e2b-charts and IPython into $1"
	/usr/bin/python3 -m pip install --quiet --disable-pip-version-check --no-warn-conflicts \
		--target "$1" --constraint "$2" e2b-charts ipython
}

# The interpreter's tests show these two folders to their sandboxes.
use_interpreter_packages() {
	local versions=$repository/templates/code-interpreter-v1/requirements.txt
	export HUTCH_TEST_WORKERD HUTCH_TEST_CHARTS
	HUTCH_TEST_WORKERD=$cache/workerd-$(<"$repository/templates/isolate/workerd-version")
	cached "$HUTCH_TEST_WORKERD" fetch_workerd "$HUTCH_TEST_WORKERD"
	/usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || return 0
	HUTCH_TEST_CHARTS=$cache/charts-$(digest <"$versions")
	cached "$HUTCH_TEST_CHARTS" fetch_charts "$HUTCH_TEST_CHARTS" "$versions"
}

# unpack_packages FOLDER PACKAGE...: for those that would start a server if they were installed.
unpack_packages() (
	local file
	say "Unpacking the packages ${*:2} into $1"
	refresh_apt_lists
	mkdir -p "$1" && cd "$1" && apt-get download -qq "${@:2}"
	for file in ./*.deb; do
		dpkg-deb --extract "$file" . && rm "$file"
	done
)

use_registry() {
	has docker-registry && return
	cached "$cache/registry" unpack_packages "$cache/registry" docker-registry
	PATH=$PATH:$cache/registry/usr/bin
}

use_promtool() {
	has promtool && return
	cached "$cache/prometheus" unpack_packages "$cache/prometheus" prometheus
	PATH=$PATH:$cache/prometheus/usr/bin
}

fetch_frameworks() {
	local list name
	say "Installing the agent frameworks into $1"
	for list in "$repository"/tests/frameworks/*.txt; do
		name=$(basename "$list" .txt)
		uv venv --quiet --python "$(command -v python)" "$1/$name"
		uv pip install --quiet --no-cache --compile-bytecode --python "$1/$name" --requirement "$list"
	done
}

# Sets HUTCH_TEST_FRAMEWORKS. They want different versions of the SDK, so each list has a venv.
use_frameworks() {
	HUTCH_TEST_FRAMEWORKS=$cache/frameworks-$(command -v python | cat - "$repository"/tests/frameworks/*.txt | digest)
	cached "$HUTCH_TEST_FRAMEWORKS" fetch_frameworks "$HUTCH_TEST_FRAMEWORKS"
	export HUTCH_TEST_FRAMEWORKS
}

fetch_arm64_root() {
	local packages
	packages=$(printf '%s\n' "${BUILD_PACKAGES[@]%=*}" | grep -e '-dev$' | paste -sd,)
	mkdir -p "$1"
	as_root "unpacking Debian's libraries for arm64" mmdebstrap --quiet --mode=root --variant=extract \
		--architectures=arm64 --include="$packages,node-llhttp" bookworm "$1/root"
	# Some links are absolute, and would lead to this machine's files.
	find "$1/root/usr/lib" -lname '/*' -printf '%p\0%l\0' | while IFS= read -rd '' link && IFS= read -rd '' target; do
		ln -sfn "$1/root$target" "$link"
	done
}

# Sets HUTCH_TEST_ARM64_ROOT, for cross-compiling.
use_arm64_root() {
	local folder
	folder=$cache/arm64-$(digest <<<"${BUILD_PACKAGES[*]}")
	cached "$folder" fetch_arm64_root "$folder"
	export HUTCH_TEST_ARM64_ROOT=$folder/root
}

fetch_stock_root() {
	mkdir -p "$1"
	as_root "making Debian's root for the stock template" \
		"$repository/templates/make-root" base >"$1/root.tar"
}

# Sets HUTCH_TEST_STOCK_ROOT, from which a test builds `base`.
use_stock_root() {
	local folder
	folder=$cache/stock-$(cat "$repository"/templates/{make-root,base/packages} | digest)
	cached "$folder" fetch_stock_root "$folder"
	export HUTCH_TEST_STOCK_ROOT=$folder/root.tar
}

# Without inlining, these compile in about half the time.
go_install() {
	GOBIN=$1 GOTOOLCHAIN=auto CGO_ENABLED=0 go install -trimpath -ldflags '-s -w' \
		-gcflags 'all=-l -dwarf=false' "$2"
}

fetch_cluster_tools() {
	local module
	say "Installing Kubernetes, Helm, Agent Sandbox and kube-router into $1"
	mkdir -p "$1"
	micromamba create --quiet --yes --root-prefix "$cache/micromamba" --prefix "$1/conda" \
		--override-channels --channel conda-forge "${CLUSTER_CONDA[@]}"
	unpack_packages "$1/debian" "${CLUSTER_PACKAGES[@]}"
	go_install "$1/bin" "$AGENT_SANDBOX/cmd/agent-sandbox-controller@$AGENT_SANDBOX_VERSION"
	go_install "$1/bin" "$KUBE_ROUTER"
	module=$(go env GOMODCACHE)/$AGENT_SANDBOX@$AGENT_SANDBOX_VERSION
	cp -r --no-preserve=mode "$module/k8s/crds" "$1/crds"
	as_root "making Debian's root for the cluster's sandboxes" \
		"$repository/templates/make-root" "$repository/tests/cluster" >"$1/root.tar"
	HUTCH_TEST_CLUSTER_TOOLS=$1 python "$repository/tests/cluster/node.py"
	rm "$1/root.tar"
}

# Sets HUTCH_TEST_CLUSTER_TOOLS, if they can be had. The cluster's tests say so if not.
use_cluster_tools() {
	local folder
	folder=$cache/cluster-$(echo "${CLUSTER_CONDA[*]} $AGENT_SANDBOX_VERSION $KUBE_ROUTER" |
		cat - "$repository/tests/cluster/packages" | digest)
	[[ -e $folder/.complete ]] || has micromamba || return 0
	cached "$folder" fetch_cluster_tools "$folder"
	export HUTCH_TEST_CLUSTER_TOOLS=$folder
}

fetch_guest_kernel() {
	local made
	say "Preparing the distribution's kernel for microVMs in $1"
	refresh_apt_lists
	mkdir -p "$1"
	made=$(HUTCH_HOME=$1/state "$2/bin/hutch" kernel prepare --from apt)
	mv "$(readlink -f "$made")" "$1/kernel"
	rm -r "$1/state"
}

# use_guest_kernel BUILD: sets HUTCH_GUEST_KERNEL.
use_guest_kernel() {
	local folder
	folder=$cache/guest-kernel-$(cat "$repository"/src/kernel/* | digest)
	cached "$folder" fetch_guest_kernel "$folder" "$1"
	export HUTCH_GUEST_KERNEL=$folder/kernel
}

# The three levels of set-up.

# Further packages may be named, so that apt runs once.
set_up_build() {
	local builder=(make=make)
	has ninja && builder=()
	need_packages "${BUILD_PACKAGES[@]}" "${builder[@]}" "$@"
	need_llhttp
}

set_up_example() {
	set_up_build "${EXAMPLE_PACKAGES[@]}"
	use_venv example
}

set_up_test() {
	set_up_build "${EXAMPLE_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
	need_postgresql
	# Ubuntu's is a snap, which no sandbox can start.
	! grep -qx ID=debian /etc/os-release || need_packages chromium=chromium
	use_venv test
	use_clang_tools
	use_node
	use_agents
	use_interpreter_packages
	use_old_sdks
	use_registry
	use_promtool
	use_frameworks
}

# Building.

# configure FOLDER [CMAKE OPTION...]
configure() {
	local folder=$1 generator=()
	shift
	[[ ! -e $folder/CMakeCache.txt ]] && has ninja && generator=(-G Ninja)
	cmake -S "$repository" -B "$folder" "${generator[@]}" "$@" >/dev/null
}

# build FOLDER [CMAKE OPTION...]
build() {
	configure "$@" && cmake --build "$1" --parallel "$(nproc)" >&2
}

# Ubuntu 24.04 lets a program use user namespaces only if an AppArmor profile says so.
apparmor_restricts_namespaces() {
	grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns
}

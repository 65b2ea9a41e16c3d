# shellcheck shell=bash
# The kernel for bash. src/agent/kernel.h lists the messages.
#
# Only an interactive shell drops all that it is doing on SIGINT, and lives on. So this file starts
# one, and is its rc file. Before each prompt, that shell ends the last cell, waits for the next,
# and types the line that runs it into its own input.

if [[ $- != *i* ]]; then
	# It would complain that it has no terminal.
	exec "$BASH" --noprofile --rcfile "$0" --noediting -i +m +H 200<&3 3<&- 202>&2 2>/dev/null
fi
trap '' INT
exec 2>&202 202>&- 0<> <(:)
set +o history -o errtrace
unset HISTFILE MAILCHECK TMOUT
__hutch_count=0
declare -A __hutch_before=()

__hutch_end_cell() {
	local __name
	for __name in "${!__hutch_before[@]}"; do
		unset "$__name"
		eval "${__hutch_before[$__name]/#declare/declare -g}"
	done
	__hutch_before=()
	if (($1 != 0)); then
		printf '{"type":"error","name":"ExitStatus","value":"%d","traceback":""}\n' "$1"
	fi
	echo D
} >&200

# The sandbox has been copied. This reads up to the next message's first string.
__hutch_renew() {
	local __variable
	while IFS= read -r -d '' -u 200 __variable && [[ $__variable ]]; do
		export "${__variable?}" || :
	done
	read -r -d '' -u 200 __variable || exit
	RANDOM=${SRANDOM:-$(($(od -An -N4 -tu4 /dev/urandom)))}
	echo D >&200
	read -r -u 200 __variable || exit # the length
}

__hutch_begin_cell() {
	local __variable __name
	read -r -u 200 __variable || exit # the length
	while IFS= read -r -d '' -u 200 __variable && [[ $__variable ]]; do
		__name=${__variable%%=*}
		if [[ $__variable == = ]]; then
			__hutch_renew
		elif [[ $__name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]]; then
			__hutch_before[$__name]=$(declare -p "$__name" || :)
			export "${__variable?}"
		else
			echo "bash cannot have a variable named $__name" >&202
		fi
	done
	IFS= read -r -d '' -u 200 __hutch_code || exit
	printf '{"type":"number_of_executions","execution_count":%d}\n' $((++__hutch_count)) >&200
}

__hutch_turn() {
	trap '' INT
	if ((__hutch_count == 0)); then
		echo H >&200
	else
		__hutch_end_cell "$1"
	fi
	__hutch_begin_cell
	__hutch_failed='' PS0='' PS1='' PS2=''
	# shellcheck disable=SC2016 # for the shell to read
	echo '{ trap - INT; } 2>/dev/null; source /dev/fd/201 201<<<"$__hutch_code" </dev/null 200<&-' >&0
}

# Under `set -e` a failure ends the cell, but not the shell with its variables.
__hutch_on_error() {
	[[ $- == *e* && $BASHPID == "$$" ]] || return 0
	__hutch_failed=$1
	set +e
	kill -INT $$
	"$BASH" -c : # within a trap, the signal is acted on only at a program's start
}
trap '{ __hutch_on_error $?; } 2>/dev/null' ERR
# Our own doings are kept out of a cell's `set -x`.
# shellcheck disable=SC2016
readonly PROMPT_COMMAND='{ __hutch_turn "${__hutch_failed:-$?}"; } 202>&2 2>/dev/null'

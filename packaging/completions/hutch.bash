# shellcheck shell=bash
# `hutch complete` knows the words. Each line is a candidate and its meaning, or names a kind.

_hutch() {
	local line typed=${COMP_WORDS[COMP_CWORD]} word words=()
	COMPREPLY=()
	# bash makes three words of --flag=value.
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		[[ $word == = ]] || words+=("$word")
	done
	[[ $typed != = ]] || typed=
	while IFS= read -r line; do
		case $line in
		:files) compopt -o default 2>/dev/null ;;
		:commands) mapfile -t COMPREPLY < <(compgen -c -- "$typed") ;;
		*) COMPREPLY+=("${line%%$'\t'*}") ;;
		esac
	done < <("${COMP_WORDS[0]}" complete "${words[@]}" "$typed" 2>/dev/null)
}

complete -F _hutch hutch

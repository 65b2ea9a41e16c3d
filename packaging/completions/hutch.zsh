#compdef hutch
# `hutch complete` knows the words. Each line is a candidate and its meaning, or names a kind.

local line
local -a described before=("${(@)words[2,CURRENT-1]}")
if [[ $PREFIX == --*=* ]]; then
  before+=("${PREFIX%%=*}")
  compset -P 1 '*='
fi
for line in "${(@f)$("$words[1]" complete "${(@)before}" "$PREFIX" 2>/dev/null)}"; do
  case $line in
    :files) _files; return ;;
    :commands) _command_names -e; return ;;
    *$'\t') described+=("${${line%$'\t'}//:/\\:}") ;;
    ?*) described+=("${${line%%$'\t'*}//:/\\:}:${line#*$'\t'}") ;;
  esac
done
_describe hutch described

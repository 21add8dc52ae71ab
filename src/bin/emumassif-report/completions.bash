# Completions for COMMAND. Where this offers nothing, bash offers files.
_FUNCTION() {
    local words word current previous operand='' choices takes_program=TAKES_PROGRAM
    # COMP_WORDS is also split at "=" and ":". The dot keeps an empty last word.
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}."
    current=${words[${#words[@]} - 1]%.}
    previous=${words[${#words[@]} - 2]}
    for word in "${words[@]:1:${#words[@]}-2}"; do
        [[ $operand || $word == -* ]] || operand=$word
    done
    COMPREPLY=()
    case $operand in
        # CASES
        *) return ;;
    esac
    if $takes_program && [[ $current != -* ]]; then
        [[ $current == */* ]] || mapfile -t COMPREPLY < <(compgen -c -- "$current")
        return 0
    fi
    [[ $current != -* && " $choices " == *" $previous= "* ]] && current=$previous=$current

    # Bash replaces only $2, which is the end of the word. In a list, only the last value is unfinished.
    local kept=${current%"$2"} wanted=$current
    [[ $current == *=*,* ]] && wanted=${current%%=*}=${current##*,}
    for word in $choices; do
        [[ $word == "$wanted"* ]] || continue
        case $wanted:$word in
            *=*:*= | :-*) ;;
            *=*:*) word=$current${word#"$wanted"} && COMPREPLY+=("${word#"$kept"}") ;;
            *:*=?*) ;;
            *) COMPREPLY+=("$word") ;;
        esac
    done
    if [[ ${COMPREPLY[0]-} == *= ]]; then compopt -o nospace; fi
}
complete -F _FUNCTION -o bashdefault -o default COMMAND

# `hutch complete` knows the words. Each line is a candidate and its meaning, or names a kind.

function __hutch_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    for line in ($words[1] complete $words[2..-1] "$typed" 2>/dev/null)
        switch $line
            case :files
                __fish_complete_path "$typed"
            case :commands
                __fish_complete_command
            case '*'
                echo $line
        end
    end
end

complete --command hutch --no-files --arguments '(__hutch_complete)'

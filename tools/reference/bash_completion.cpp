#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/reference/command_tree.hpp"

namespace spillway::reference {
namespace {

// What the script calls `offer`: a list of words, or / for files.
std::string bash_offer(const Argument& argument) {
  return argument.takes_file() ? "/" : fmt::to_string(fmt::join(argument.choices, " "));
}

std::string bash_case(const Command& command, std::string others) {
  std::vector<std::string> flags;
  std::string values;
  for (const Argument& option : command.options) {
    for (const std::string& flag : option.flags) {
      flags.push_back(flag);
      if (!option.value.empty()) values += fmt::format(" [{}]='{}'", flag, bash_offer(option));
    }
  }
  if (!command.positionals.empty()) others = bash_offer(command.positionals.front());
  return fmt::format("      flags='{}' offer='{}'{}\n      values=({} ) ;;\n",
                     fmt::join(flags, " "), others,
                     command.takes_program() ? " takes_program=yes" : "", values);
}

}  // namespace

std::string bash_completion(const CommandTree& tree) {
  std::string script = R"sh(# Written by `spillway completion bash`.
_spillway() {
  local word=${COMP_WORDS[COMP_CWORD]} command='' flags='' offer='' takes_program='' flag='' at
  local -A values
  ((COMP_CWORD < 2)) || command=${COMP_WORDS[1]}
  case $command in
)sh";
  std::vector<std::string> names;
  for (const Command& command : tree.commands) {
    names.push_back(command.name);
    script += fmt::format("    {})\n{}", command.name, bash_case(command, ""));
  }
  script += "    '')\n" + bash_case(tree.top, fmt::to_string(fmt::join(names, " ")));
  return script + R"sh(  esac

  # Finds the flag that awaits a value, or the program. Bash splits words at = and : too.
  for ((at = 2; at < COMP_CWORD; at++)); do
    case ${flag:+value }${COMP_WORDS[at]} in
      'value =' | '') ;;
      'value '*) flag='' ;;
      :) flag=: ;;
      --) flags='' && ((++at)) && break ;;
      -*) [[ -z ${values[${COMP_WORDS[at]}]+known} ]] || flag=${COMP_WORDS[at]} ;;
      *) [[ -z $takes_program ]] || { flags='' && break; } ;;
    esac
  done

  COMPREPLY=()
  if [[ $flag ]]; then
    offer=${values[$flag]-} word=${word#=}
  elif [[ $flags && $word == -* ]]; then
    offer=$flags
  elif [[ $takes_program ]] && declare -F _command_offset >/dev/null; then
    _command_offset "$at"
    return
  elif [[ $takes_program ]] && ((at == COMP_CWORD)); then
    mapfile -t COMPREPLY < <(compgen -c -- "$word")
    return
  elif [[ $takes_program ]]; then
    offer=/
  fi
  if [[ $offer == / ]]; then
    compopt -o default 2>/dev/null
  else
    mapfile -t COMPREPLY < <(compgen -W "$offer" -- "$word")
  fi
}
complete -F _spillway spillway
)sh";
}

}  // namespace spillway::reference

# shellcheck shell=bash
# For compat-suite to source. Each function prints what one build offers its users, one fact on each
# line. Its argument is `released` or `current`. The suite has set `tree` and `work`.

exported_symbols() {
  nm -D --defined-only "${work:?}/$1/libdaplrs.so" | cut -d ' ' -f 2- &&
    readelf -d "$work/$1/libdaplrs.so" | grep -o 'soname: .*'
}

# The macros and prototypes that a C program gets from the header, without parameter names.
header_declarations() {
  local header=${tree[$1]:?}/include/daplrs.h
  gcc -E -dM "$header" && gcc -fsyntax-only -aux-info "$work/prototypes" -x c "$header" &&
    sed 's|/\*[^*]*\*/||g' "$work/prototypes"
}

# A name in .PHONY counts only if it has a prerequisite or a recipe.
make_targets() {
  LC_ALL=C make -C "${tree[$1]}" --print-data-base --dry-run clean |
    awk -v RS= '/Phony target/ && /^[^\n]*: [^ \n]|recipe to execute/ { print $1 }'
}

# For each command: its options, their short forms, whether they take a value, which values they
# take, and their numeric defaults.
flags() {
  local command commands
  commands=$("$work/$1/dtest-rs" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z][a-z-]*\) .*/\1/p')
  for command in '' $commands; do
    "$work/$1/dtest-rs" ${command:+"$command"} --help | awk -v command="dtest-rs $command" '
      function inside(pattern, before) {
        return match($0, pattern) ? substr($0, RSTART + before, RLENGTH - before - 1) : ""
      }
      /^(  -., |      )--[a-z]/ {
        option = $1 ~ /^--/ ? $1 : $2
        print command, option, /^[ a-zA-Z0-9,-]* <[A-Z]/ ? "takes a value" : "takes no value"
        if ($1 != option) print command, $1, "is short for", option
      }
      /^ +- [a-z]+:/ { print command, option, "takes", $2 }
      {
        count = split(inside("possible values: [a-z, ]+]", 17), values, ", ")
        for (i = 1; i <= count; i++) print command, option, "takes", values[i] ":"
        if ((value = inside("default: [0-9]+]", 9)) != "") print command, option, "defaults to", value
      }' || return
  done
}

# outcome BUILD ARGUMENTS: the exit status of dtest-rs and, with --json, the path and type of each
# member. A member that holds a keyword or a verdict is given with its value.
outcome() {
  local words status=0
  read -ra words <<<"$2"
  (cd "$work/$1" && DAT_OVERRIDE=dat.conf timeout 60 ./dtest-rs "${words[@]}") >"$work/output" \
    2>/dev/null || status=$?
  echo "dtest-rs $2: exit status $status"
  [[ $2 != *--json* ]] || jq -r --arg run "dtest-rs $2" '
    paths as $path | getpath($path) as $value |
    ($path[-1] | IN("passed", "role", "wait", "first", "kind", "level", "qp_type", "transport",
      "flow", "opens", "both_ways")) as $is_keyword |
    "\($run): .\($path | map(strings // "[]") | join(".")) is " +
      if $is_keyword then $value | tojson else $value | type end' "$work/output"
}

outcomes_on_tcp() {
  local arguments
  entry "$1" good '127.0.0.1 0 transport=tcp' >"$work/$1/dat.conf"
  { entry "$1" absent 'absent0 0' && entry "$1" crlf 'lo 0 transport=tcp' | sed 's/$/\r/'; } \
    >"$work/$1/bad.conf"
  while read -r arguments; do outcome "$1" "$arguments" || return; done <<'RUNS'
--json --loopback -P good -B 5 -b 4K -S 2 -t -v
--json --loopback -B 5 -u -p
--json --loopback -B 5 -w -c -d 0.01
--json --loopback -B 5 -W --wait fd --first server
--json --loopback -B 5 -D -a -b 64
--json --loopback -B 5 -i 30 -b 64
--json --loopback --p2p --rounds 2
--json --loopback -P absent
--json -h 127.0.0.1 --port 4000 --timeout 0.2
--json -s --port 0 --timeout 0.2
list --json
list --json --file bad.conf
doctor --json
doctor --json --file bad.conf
doctor --json --file missing.conf
list --file missing.conf
conf --tcp lo --library libdaplrs.so.2
conf --migrate --file dat.conf
conf --migrate --file missing.conf
conf --add --remove
generate man
generate bash
generate zsh
generate fish
--help
-U
--version
--no-such-option
--loopback -b 0
--loopback -s
RUNS
}

# Some members appear only on a device, and `lost` and `skipped` only with qp=uc.
outcomes_on_devices() {
  entry "$1" uc 'roce0 0 qp=uc' >"$work/$1/dat.conf"
  outcome "$1" '--json --loopback -B 5 -b 1K'
}

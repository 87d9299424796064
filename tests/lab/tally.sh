# shellcheck shell=bash
# For suites to source: runs named cases and counts them.

passed=0 failed=0
case_log=$(mktemp)

# check NAME COMMAND...: one case. Its output is shown if it fails.
check() {
  local started=$SECONDS
  if "${@:2}" >"$case_log" 2>&1 </dev/null; then
    passed=$((passed + 1)) && echo "ok    $1 ($((SECONDS - started)) s)"
    grep '^again ' "$case_log" | sed 's/^/      /'
  else
    failed=$((failed + 1)) && echo "FAIL  $1" && tail -n 30 "$case_log" | sed 's/^/      /'
  fi
  return 0
}

# The suite's last line and exit status.
conclude() {
  rm -f "$case_log"
  echo "$passed passed, $failed failed"
  ((failed == 0 && passed > 0))
}

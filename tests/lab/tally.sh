# shellcheck shell=bash
# For suites to source: runs named cases and counts them.

passed=0 failed=0
case_log=$(mktemp)

# check NAME COMMAND...: one case. Its output is shown if it fails, and its retries if it passes.
check() {
  local started=$SECONDS line
  if "${@:2}" >"$case_log" 2>&1 </dev/null; then
    passed=$((passed + 1)) && echo "ok    $1 ($((SECONDS - started)) s)"
    # No grep, because starting a program is slow in the guest.
    while read -r line; do [[ $line != 'again '* ]] || echo "      $line"; done <"$case_log"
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

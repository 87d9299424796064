# shellcheck shell=bash

# in_order COMMAND...: for a program that watches a write's last byte and then checks the rest. The
# soft devices can place that byte first (`baselines verbs`), and on one processor nobody sees it
# happen. daplrs on soft-iWARP keeps the order, and must not be run under this.
in_order() {
  local others=() status
  [[ -z ${NODE:-} ]] || others=(/sys/devices/system/cpu/cpu[1-9]*/online)
  echo 0 | tee "${others[@]}" >/dev/null
  "$@"
  status=$?
  echo 1 | tee "${others[@]}" >/dev/null
  return "$status"
}

# shellcheck shell=bash

# in_order COMMAND...: for a program that watches a write's last byte and then checks the rest. The
# soft devices place data with the kernel's memcpy, which in the guest often runs backwards, with any
# provider. On one processor nobody sees that happen.
in_order() {
  local others=() status
  [[ -z ${NODE:-} ]] || others=(/sys/devices/system/cpu/cpu[1-9]*/online)
  echo 0 | tee "${others[@]}" >/dev/null
  "$@"
  status=$?
  echo 1 | tee "${others[@]}" >/dev/null
  return "$status"
}

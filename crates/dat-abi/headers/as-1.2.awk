# Turns modules of dat-abi into those of DAT 1.2, for cbindgen.
#
#   awk -f as-1.2.awk only-2.0.txt ../src/v1/mod.rs MODULE...
#
# An item that v1/mod.rs defines too is replaced, and one that only-2.0.txt names is left out. The one
# name that 2.0 lacks, DAT_CNO_FIELD_AGENT, is printed with the item that follows it.

FNR == 1 { file++ }
file == 1 { if (!/^#/) absent = absent (absent ? "|" : "") $0; next }

# An item is its comment and attributes, its head, and the lines up to one that ends in ; or is }.
/^(\/\/\/|#\[)/ { item = item $0 "\n"; next }
/^pub (const|type|struct|union) / {
  name = $3; sub(/:$/, "", name)
  type = $2 == "const" ? $4 : ""
}
!name { item = ""; next }
{ item = item $0 "\n" }
/;$|^}/ {
  if (file == 2) {
    if (name == "DAT_CNO_FIELD_AGENT") pending = item
    else { replacement[name] = pending item; pending = "" }
  } else if (name in replacement) {
    print replacement[name]
  } else if (name !~ "^(" absent ")$" && type !~ "^(" absent ")$") {
    print item
  }
  item = name = ""
}

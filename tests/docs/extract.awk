# Copies each ```cpp block of the pages into the file `out`, in a scope of its own. Errors name the page and its line.
# A block that defines a function goes in a namespace, and any other in a function. All but whole programs see prelude.h.
{ sub(/\r$/, "") }

/^ *```(cpp|c\+\+) *$/ {
  inside = 1
  defines = whole = 0
  block = "#line " (FNR + 1) " \"" FILENAME "\"\n"
  next
}

inside && /^ *```/ {
  inside = 0
  name = "block" (++count)
  if (whole) blocks = blocks "namespace " name " {\n" block "}\n"
  else if (defines) blocks = blocks "namespace prelude::" name " {\n" block "}\n"
  else blocks = blocks "namespace prelude { void " name "() {\n" block "}}\n"
}

inside {
  if (/^#include/) {
    includes = includes $0 "\n"
    $0 = ""
  }
  if (/^int main\(/) whole = 1
  if (/^[A-Za-z][^=(]* [A-Za-z_0-9]+\([^()]*\) \{/) defines = 1
  block = block $0 "\n"
}

END {
  if (inside) print "the last ```cpp block is not closed"
  if (inside) exit 1
  printf "%s#include \"prelude.h\"\n%s", includes, blocks > out
}

# What follows is the same in every change. It edits each key where it is set: in the unit's
# ExecStart, or in a file. "drop" takes one entry out of a list. New keys and entries go in a drop-in.
set --
if command -v systemctl >/dev/null; then
  paths() { systemctl show -p "$1" "$unit" | sed 's/^[A-Za-z]*=//; s/ (ignore_errors=.*//'; }
  [ -n "$(paths FragmentPath)" ] || { echo "Nothing was changed: there is no unit $unit." >&2; exit 1; }
  set -- $(paths FragmentPath) $(paths DropInPaths) $(paths EnvironmentFiles)
fi
mkdir -p "$config.d" /var/backups
backup=$(mktemp -d /var/backups/k3s.XXXXXX)
changes | LC_ALL=C awk -v config="$config" -v backup="$backup" '
function refuse(why) { print "Nothing was changed: " file " " why > "/dev/stderr"; exit 1 }
function byHand() { refuse("sets " key " in a form that this script cannot edit. Change it by hand.") }
function bare(word) { gsub(QUOTE, "", word); return word }
function take(pattern,  piece) {
  if (!match(rest, "^(" pattern ")")) return ""
  piece = substr(rest, 1, RLENGTH); rest = substr(rest, RLENGTH + 1)
  return piece
}
# remains gives an entry of a list without what is dropped. Outside -arg keys, commas separate entries.
function remains(entry,  parts, count, i, name, kept, found) {
  count = split(bare(entry), parts, key ~ /-arg$/ ? "\n" : " *, *")
  for (i = 1; i <= count; i++) {
    name = parts[i]; sub(/^-+/, "", name); sub(/=.*/, "", name)
    if (name == bare(value)) found = 1; else kept = kept (kept == "" ? "" : ",") parts[i]
  }
  return !found ? entry : kept == "" ? "" : "\"" kept "\""
}
function asFlag(text) { gsub(/[%$]/, "&&", text); sub(/^"/, "", text); sub(/"$/, "", text); return "\"--" key "=" text "\"" }
function editCommand(  out, gap, words, flag, given) {
  while (rest ~ "^(" GAP "|" WORD ")") {
    gap = take(GAP); words = take(WORD)
    flag = bare(words); given = flag; sub(/=.*/, "", flag); given = substr(given, length(flag) + 2)
    if (bare(words) ~ /^-[^=]*$/ && rest ~ "^" GAP WORD && (flag ~ /-arg$/ || rest !~ "^" GAP QUOTE "?-")) {
      words = words take(GAP); given = take(WORD); words = words given; given = bare(given)
    }
    if (flag ~ /^--?c(onfig)?$/ && given != config && given !~ / /) refuse("names another config file. Set config=" given " at the top.")
    if (flag !~ "^--?" key "$") { if (flag ~ MENTION || given ~ MENTION) byHand(); out = out gap words }
    else if (verb == "set" && !inUnit++) out = out gap asFlag(value)
    else if (verb == "drop" && remains(given) == given) out = out gap words
    else if (verb == "drop" && remains(given) != "") out = out gap asFlag(remains(given))
  }
  return out
}
function editUnit(  out, line) {
  while (rest != "") {
    if ((line = take("[ \t]*ExecStart[ \t]*=")) != "") { inUnit = 0; out = out line editCommand() }
    line = take(LINE); out = out line
    if (line ~ /^[ \t]*[#;]/) continue
    if (line ~ MENTION) byHand()
    if (line ~ /K3S_CONFIG_FILE=/ && !index(line, config)) refuse("names another config file. Set config to it at the top.")
  }
  return out
}
function dropFromList(body, comma,  after, flow, gap, entry, out, count, found) {
  after = rest; rest = body; flow = body ~ "^" BLANKS "[ \t]*[[]"
  while (rest != "") {
    gap = take("([][, \t\r\n]|#[^\n]*|- )*")
    if (rest ~ /^[|>&*!]/) byHand()
    entry = take(QUOTED "|" (flow ? "[^], \t\r\n]+( +[^], \t\r\n#]+)*" : "[^ \t\r\n]+( +[^ \t\r\n#][^ \t\r\n]*)*"))
    if (entry == "") { if (!flow) out = out gap; break }
    if (remains(entry) != entry) found = 1
    if ((entry = remains(entry)) != "") out = out (!flow ? gap : count ? ", " : "") entry
    else if (!flow) { sub(/\r?\n[ \t]*- +$/, "", gap); out = out gap; take("[ \t]*(#[^\r\n]*)?") }
    if (entry != "") count++
  }
  rest = after
  return !found ? body : !count ? " []" comma "\n" : flow ? " [" out "]" comma "\n" : out
}
function editFile(  out, head, indent, body, blanks, line, comma) {
  out = take("\357\273\277")
  while (rest != "") {
    if ((head = take("[ \t]*" QUOTE "?" key "[+]?" QUOTE "?[ \t]*:")) == "") {
      line = take(LINE); out = out line
      if (line ~ "^[^#]*[{,][ \t]*" QUOTE "?" key "[+]?" QUOTE "?[ \t]*:") byHand()
      continue
    }
    indent = head; sub(/[^ \t].*/, "", indent); body = take(LINE); blanks = take(BLANKS)
    while (rest != "" && rest !~ "^(" indent KEY "|[ \t]*[}]|---|[.][.][.])") { body = body blanks take(LINE); blanks = take(BLANKS) }
    if (body ~ /^[ \t]*&/ || braces && body ~ ",[ \t]*" KEY "|[}][ \t\r]*\n$") byHand()
    comma = braces && body ~ /,[ \t\r]*\n$/ ? "," : ""
    if (verb == "drop") out = out head dropFromList(body, comma)
    if (verb == "set" && !inUnit) { sub(/[+]/, "", head); out = out head " " value comma "\n"; inFile = 1 }
    out = out blanks
  }
  if (braces && verb != "drop" && out != text[file]) sub(/,[ \t\r\n]*[}][ \t\r\n]*$/, "\n}\n", out)
  return out
}
function save(path, content) { printf "%s", content > path; if (close(path)) exit 1 }
BEGIN {
  QUOTE = "[\"\047]"; QUOTED = "\"([^\"\\\\]|\\\\.)*\"|(\047[^\047]*\047)+"; KEY = QUOTE "?[A-Za-z][A-Za-z0-9_+-]*" QUOTE "?[ \t]*:"
  LINE = "[^\n]*\n"; BLANKS = "([ \t]*(#[^\n]*)?\r?\n)*"
  GAP = "([ \t\r]|\\\\\r?\n([ \t]*[#;][^\n]*\n)*)+"; WORD = "(" QUOTED "|\\\\[^\r\n]|[^ \t\r\n\"\047\\\\])+"
  for (files = 0; files < ARGC - 1; text[file] = old[file]) {
    file = ARGV[++files]; name[files] = file
    while ((getline line < file) > 0) old[file] = old[file] line "\n"
    close(file)
    if (old[file] ~ /\r[^\r\n]/) refuse("has lines that end in CR alone. Save it with LF.")
  }
  while ((getline line < "/dev/stdin") > 0) {
    rest = line; verb = take("[a-z]+"); take(" "); key = take("[^:]+"); take(": "); value = rest
    MENTION = "[ \t=\"\047]--" key "([ \t\r\n=\"\047]|$)"; inUnit = inFile = 0
    for (i = 1; i <= files && verb != "add"; i++) {
      file = name[i]; rest = text[file]; braces = rest ~ "^(---\r?\n)?" BLANKS "[ \t]*[{]"
      text[file] = index(file, config) == 1 ? editFile() : editUnit()
    }
    own = config ".d/zz-" key ".yaml"
    if (!(own in text)) { name[++files] = own; text[own] = "" }
    if (text[own] == key "+: []\n") text[own] = ""
    if (verb == "set" && !inUnit && !inFile) text[own] = text[own] key ": " value "\n"
    if (verb == "add" && !index(text[own], key "+:\n")) text[own] = text[own] key "+:\n"
    if (verb == "add" && !index(text[own], "  - " value "\n")) text[own] = text[own] "  - " value "\n"
  }
  for (i = 1; i <= files; i++) {
    file = copy = name[i]; gsub("/", "_", copy)
    if (text[file] == old[file]) continue
    if (old[file] != "") save(backup "/" copy, old[file])
    save(file, text[file]); print "Changed " file (old[file] == "" ? "" : ". The old file is in " backup)
  }
}' "$@" "/etc/init.d/$unit" "$config" "$config".d/*.yaml "$config".d/*.yml
find "$config.d" -name 'zz-*.yaml' -size 0 -exec rm {} +
[ $# = 0 ] || systemctl daemon-reload

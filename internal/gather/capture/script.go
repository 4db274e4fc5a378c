package capture

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed functions.sh
var functions string

//go:embed services.sh
var services string

//go:embed mask.sh
var masking string

// The lines that frame the output.
const (
	heading     = "#k3repro captures 1"
	beginMarker = "#k3repro begin "
	endMarker   = "#k3repro end "
	doneMarker  = "#k3repro done"
)

// Script gives a POSIX sh script that prints a node's captures as text, less those named. It writes no file.
func Script(without ...evidence.Capture) string {
	return definitions(without) + "captures </dev/null\n"
}

// ArchiveScript gives a script that writes the same as a tar.gz, by way of a temporary folder.
func ArchiveScript() string {
	return definitions(nil) + `archive() {
	if [ -t 1 ]; then
		echo "k3repro: this writes a tar.gz; send it to a file, and do not give ssh a terminal" >&2
		return 2
	fi
	[ "$user" = 0 ] || echo "k3repro: not run as root, so the firewall, the config and the journal will be missing" >&2
	folder=$(mktemp -d) || return
	trap 'rm -rf "$folder"' EXIT
	trap 'exit 130' HUP INT TERM PIPE
	name=$(uname -n).captures.txt
	captures >"$folder/$name" && tar -C "$folder" -cf "$folder/archive" "./$name" && gzip -c "$folder/archive"
}
archive </dev/null
`
}

// definitions only define, so that a script that reaches the shell in part runs no half of a command.
func definitions(without []evidence.Capture) string {
	var script strings.Builder
	script.WriteString("#!/bin/sh\n# Written by k3repro collect. It reads this node's network state, and changes nothing.\n" + functions + "\n" + services + "\n" + masking)
	fmt.Fprintf(&script, "\ncaptures() {\n\techo \"%s node=$(uname -n) time=$(date -u +%%Y-%%m-%%dT%%H:%%M:%%SZ)\"\n", heading)
	for _, r := range table {
		if !slices.Contains(without, r.capture) {
			fmt.Fprintf(&script, "\techo '%s%s'\n\t{ %s; } 2>&1\n", beginMarker, r.capture, r.commands)
			fmt.Fprintf(&script, "\tprintf '\\n%s%s status=%%d\\n' $?\n", endMarker, r.capture)
		}
	}
	fmt.Fprintf(&script, "\techo '%s'\n}\n", doneMarker)
	return script.String()
}

package redact

import (
	"regexp"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
)

// machines lists the places in a terminal's output that hold the names of machines.
var machines = []place{
	// The prompts of SUSE, macOS and Kali. Others have user@host, which learnTokens finds.
	{[]string{":~", ":/", "$ ", "㉿"}, regexp.MustCompile(`^[>\s]*([\w-]+):(?:[~/]\S* ?[#$]|\S+ [\w.-]+\$)(?: |$)|㉿([\w.-]+)`)},
	// ssh and login.
	{[]string{"Connection to ", "Permanently added "}, regexp.MustCompile(`Connection to ([\w.-]+) (?:closed|\d)|added '\[?([\w.-]+)`)},
	{[]string{"Last login: "}, regexp.MustCompile(`Last login: .* from ([\w.-]+)$`)},
	// ping and traceroute.
	{[]string{"PING ", "bytes from ", "traceroute to "}, regexp.MustCompile(`(?:PING|bytes from|traceroute to) ([\w.-]+) ?\(`)},
	// uname, hostnamectl and /etc/hosts.
	{[]string{"Linux "}, regexp.MustCompile(`\bLinux ([\w.-]+) \d+\.\d+\.\d+\S* #`)},
	{[]string{" hostname: "}, regexp.MustCompile(`(?:Static|Transient) hostname: ([\w.-]+)`)},
	{[]string{"."}, regexp.MustCompile(`^\s*\d+(?:\.\d+){3}((?:\s+[a-z][\w.-]*){1,3})\s*$`)},
	// Kubernetes' events, and kubectl's commands for a node.
	{[]string{"Successfully assigned "}, regexp.MustCompile(`Successfully assigned \S+ to ([\w.-]+)`)},
	{[]string{"Node "}, regexp.MustCompile(`Node ([\w.-]+) (?:status is now|event):`)},
	{[]string{"kubectl "}, regexp.MustCompile(`kubectl (?:drain|(?:un)?cordon|(?:describe|delete|label|taint) nodes?) ` +
		`(?:--\S+ )*(\w[\w.-]*)`)},
}

// commands lists the commands whose operands are names, with the kind of those names.
var commands = []struct {
	place
	kind namemap.Kind
}{
	{typed("ssh ssh-copy-id scp sftp rsync ping traceroute tracepath mtr nc telnet hostnamectl"), namemap.Node},
	{typed("kubectl curl wget dig nslookup"), namemap.Other},
}

// typed matches the arguments of the programs after a prompt or a backquote. A sentence can start with a program's name too, so
// at the start of a line the program needs a flag or a single operand.
func typed(programs string) place {
	program := `(?:sudo )?(?:k3s )?(?:` + strings.ReplaceAll(programs, " ", "|") + `) `
	afterPrompt := `(?:[$#%] |\S> |\x60)` + program + `([^\x60|#]*)`
	atStart := `^\s*` + program + `((?:[^\x60|#]* )?-[^\x60|#]*|\S+$)`
	return place{
		hints:   lists.Map(strings.Fields(programs), func(name string) string { return name + " " }),
		pattern: regexp.MustCompile(afterPrompt + "|" + atStart),
	}
}

// operand matches an argument that is a name, alone or before a port or a remote path.
var operand = regexp.MustCompile(`^([a-zA-Z][\w.-]*)(?:$|:(?:$|[^/]|/[^/]|/$))`)

// learnPasted finds names in what people copy from a terminal.
func (n *names) learnPasted(line string) {
	for _, place := range machines {
		for _, host := range place.words(line) {
			n.learn(namemap.Node, host)
		}
	}
	for _, command := range commands {
		for _, argument := range command.words(line) {
			if match := operand.FindStringSubmatch(argument); match != nil {
				n.learnToken(command.kind, match[1], false)
			}
		}
	}
}

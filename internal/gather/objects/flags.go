package objects

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
)

// Flags are a command's flags by name, without dashes, each with its values in
// order. A flag given with no value has the value "true".
type Flags map[string][]string

// ParseFlags reads --name=value and --name value.
func ParseFlags(args []string) Flags {
	flags := Flags{}
	for i := 0; i < len(args); i++ {
		if !isFlag(args[i]) {
			continue
		}
		name, value, joined := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		passedOn := strings.HasSuffix(name, "-arg")
		if !joined {
			value = "true"
			if i+1 < len(args) && (passedOn || !isFlag(args[i+1])) {
				i++
				value = args[i]
			}
		}
		// k3s's annotation splits every --k=v, even one that is another flag's value.
		if passedOn && isFlag(value) && !strings.Contains(value, "=") && i+1 < len(args) && !isFlag(args[i+1]) {
			i++
			value += "=" + args[i]
		}
		flags[name] = append(flags[name], value)
	}
	return flags
}

func isFlag(arg string) bool { return strings.HasPrefix(arg, "-") }

// Last returns a flag's last value, which is the one that a program uses, or "".
func (f Flags) Last(name string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// On reports whether a boolean flag is given and true.
func (f Flags) On(name string) bool {
	on, _ := strconv.ParseBool(f.Last(name)) // Other text gives false.
	return on
}

// PassedOn returns the flags that k3s passes to a component, such as the values of kubelet-arg.
func (f Flags) PassedOn(name string) Flags {
	return ParseFlags(lists.Map(f[name], func(value string) string { return "--" + strings.TrimLeft(value, "-") }))
}

var (
	secretName = regexp.MustCompile(`(?i)token|secret|passw|credential|(^|[-_./])(api|access|private|auth)?key$` +
		`|^t$|^vpn-auth$|^datastore-endpoint$`)
	userInfo = regexp.MustCompile(`://[^/\s]*@`)
)

// maskSecrets masks k3s's arguments again, because k3s's own masking has missed flags in some releases and never looks
// inside a value.
func maskSecrets(args []string) []string {
	safe := make([]string, len(args))
	valueIsSecret := false
	for i, arg := range args {
		if valueIsSecret && !strings.HasPrefix(arg, "--") {
			safe[i], valueIsSecret = safetext.Masked, false
			continue
		}
		valueIsSecret = isFlag(arg) && !strings.Contains(arg, "=") && secretName.MatchString(strings.TrimLeft(arg, "-"))
		safe[i] = maskAssignment(arg)
	}
	return safe
}

// maskAssignment hides what follows a secret's name in a=b=c.
func maskAssignment(arg string) string {
	parts := strings.Split(arg, "=")
	for i, name := range parts[:len(parts)-1] {
		if secretName.MatchString(strings.TrimLeft(name, "-")) {
			parts = append(parts[:i+1], safetext.Masked)
			break
		}
	}
	return userInfo.ReplaceAllString(strings.Join(parts, "="), "://"+safetext.Masked+"@")
}

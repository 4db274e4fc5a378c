package cluster

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/result"
)

const (
	// UntriedProgram is a call of a program that is not installed. It failed.
	UntriedProgram UntriedKind = "program"
	// UntriedUnit is a systemd unit that is not installed.
	UntriedUnit UntriedKind = "unit"
)

// trapFolder holds the list of traps, and the calls that they caught.
const trapFolder = "/var/tmp/k3repro-traps"

// setTraps installs a trap for each missing program, because a shell does not report a missing command to the lab. A trap is a
// script in /bin, which is last on every PATH. It records the call, and fails as the shell would.
const setTraps = `folder=$1; shift
mkdir -p "$folder"; : >>"$folder/caught"; chmod 666 "$folder/caught"
for program; do
  ! command -v "$program" >/dev/null || continue
  case $program in /*) file=$program ;; *) file=/bin/$program ;; esac
  [ ! -e "$file" ] || continue
  if printf '#!/bin/sh\n# k3repro trap\necho %s >>%s/caught\necho %s: command not found >&2\nexit 127\n' \
    "$program" "$folder" "$program" 2>/dev/null >"$file"; then
    chmod 755 "$file"; echo "$file" >>"$folder/set"
  else
    echo "$file" >>"$folder/unset"
  fi
done`

// takeCaught prints and clears the recorded calls. A path where no trap could be written counts as called if it is still
// missing. The traps are removed once the job has no process left.
const takeCaught = listJob + `cd "$1" 2>/dev/null || exit 0
cat caught; : >caught
for file in $(cat unset 2>/dev/null); do [ -e "$file" ] || echo "$file"; done; rm -f unset
[ -e set ] && [ -z "$(list "$2")" ] || exit 0
for file in $(cat set); do ! grep -qs '^# k3repro trap$' "$file" || rm "$file"; done; rm set`

// BashTrap is a variable for a script's environment. It makes bash also record missing programs that the script's text does not
// name.
const BashTrap = `BASH_FUNC_command_not_found_handle%%=() { echo "$1" >>` + trapFolder + `/caught; ` +
	`echo "$1: command not found" >&2; return 127; }`

// SetTraps makes the machine record each call of one of these programs that is missing. The names must not need quoting.
func (m *Machine) SetTraps(ctx context.Context, programs []string) error {
	programs = slices.DeleteFunc(slices.Clone(programs), func(program string) bool {
		// k3s's installer would take a trap for one of these, and so not link it.
		isLinkedByInstaller := m.HasSystemd() && slices.Contains([]string{"kubectl", "crictl", "ctr"}, program)
		// A playbook's paths are meant for the nodes.
		isForNodes := m.Name == result.Controller && path.IsAbs(program)
		return isLinkedByInstaller || isForNodes
	})
	_, err := m.Exec(ctx, nil, Script(setTraps, append([]string{trapFolder}, programs...)...)...)
	return err
}

// TakeMissingPrograms returns the missing programs that were called since its last call.
func (j Job) TakeMissingPrograms(ctx context.Context) ([]string, error) {
	caught, err := j.Machine.Exec(ctx, nil, Script(takeCaught, trapFolder, j.Mark)...)
	return strings.Fields(caught), err
}

// MissingUnits returns those of the units that a host node lacks. It leaves out k3s's own, of which each real host also has only one.
func (m *Machine) MissingUnits(ctx context.Context, units []string) []string {
	units = slices.DeleteFunc(slices.Clone(units), func(unit string) bool {
		return slices.Contains([]string{k3s.ServerUnit, k3s.AgentUnit}, strings.TrimSuffix(unit, ".service"))
	})
	if len(units) == 0 || !m.HasSystemd() || !m.Up() {
		return nil
	}
	const list = `for unit; do [ "$(systemctl show --value -p LoadState "$unit")" != not-found ] || echo "$unit"; done`
	missing, _ := m.Exec(ctx, nil, Script(list, units...)...) // A node that cannot be asked fails its probes.
	return strings.Fields(missing)
}

var uninstaller = regexp.MustCompile(`^k3s(-agent)?-uninstall\.sh$`)

// IsMissingInProductionToo reports whether a real host of this role would also lack the program. Servers and agents have
// different uninstallers.
func (m *Machine) IsMissingInProductionToo(program string) bool {
	return m.HasSystemd() && uninstaller.MatchString(path.Base(program))
}

package steps

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var playbookVerb = verb{
	describe: func(_ *plan, step scenario.Step) result.Step {
		book := *step.Playbook
		command := slices.Concat([]string{"ansible-playbook", "-i", "INVENTORY"}, extraVars(book), []string{book.File})
		return result.Step{
			Summary: "Run the playbook " + book.File + ".",
			Input:   string(book.Files[book.Main]),
			Actions: []result.Action{{On: result.Controller, Script: shellescape.QuoteCommand(command)}},
			Notes:   []string{"Put your own inventory in place of INVENTORY. The lab's had the groups server, agent and k3s_cluster, and logged in as root."},
		}
	},
	run: func(context.Context, Runner, scenario.Step) error {
		return errors.New("this lab has no image with Ansible")
	},
}

var plainValue = regexp.MustCompile(`^[\w./:,+@-]*$`)

// extraVars are ansible-playbook's arguments. Ansible splits KEY=VALUE at spaces, so such a value goes as JSON.
func extraVars(book scenario.Playbook) (arguments []string) {
	for _, name := range slices.Sorted(maps.Keys(book.ExtraVars)) {
		pair := []byte(name + "=" + book.ExtraVars[name])
		if !plainValue.MatchString(book.ExtraVars[name]) {
			pair, _ = json.Marshal(map[string]string{name: book.ExtraVars[name]}) // Strings always encode.
		}
		arguments = append(arguments, "--extra-vars", string(pair))
	}
	return arguments
}

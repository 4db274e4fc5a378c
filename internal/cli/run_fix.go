package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/catalog"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/internal/replicate"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// chooseFixes replaces each scenario's fixes with those asked for. It is enough that one scenario has a fix of that name.
func (f *runFlags) chooseFixes(files catalog.Files, scenarios []*scenario.Scenario, carriers []*replicate.Carrier) error {
	var errs []error
	chosen := make([][]scenario.Fix, len(scenarios))
	for _, nameOrFile := range f.fixes {
		var misses []error
		for i, s := range scenarios {
			switch fix, err := f.readFix(files, nameOrFile, s, carriers[i]); {
			case errors.Is(err, catalog.ErrNoSuchFix):
				misses = append(misses, err)
			case err != nil:
				errs = append(errs, err)
			default:
				chosen[i] = append(chosen[i], *fix)
			}
		}
		if len(misses) == len(scenarios) {
			errs = append(errs, misses...)
		}
	}
	for i, s := range scenarios {
		s.Fixes = chosen[i]
	}
	return errors.Join(errs...)
}

// carriers returns a translator from production's names to the lab's for each scenario.
// Without --map they change nothing, and only warn about addresses that the lab does not have.
func (f *runFlags) carriers(scenarios []*scenario.Scenario) ([]*replicate.Carrier, error) {
	var names *namemap.Map
	var err error
	if f.mapFile != "" {
		if names, err = namemap.Read(f.mapFile, namemap.Replicate); err == nil && len(scenarios) > 1 {
			err = errors.New("a map belongs to one replica, so name only one scenario")
		}
	}
	carriers := make([]*replicate.Carrier, len(scenarios))
	for i := 0; i < len(scenarios) && err == nil; i++ {
		carriers[i], err = replicate.NewCarrier(names, scenarios[i])
	}
	if err != nil {
		return nil, fmt.Errorf("--map: %w", err)
	}
	if names != nil && len(carriers) == 1 {
		for i, node := range f.script.on {
			f.script.on[i] = carriers[0].Node(strings.TrimSpace(node))
		}
	}
	return carriers, nil
}

// readFix finds a fix by its name or reads it from a file, and translates a file's names and addresses to the lab's.
func (f *runFlags) readFix(
	files catalog.Files, nameOrFile string, s *scenario.Scenario, carrier *replicate.Carrier,
) (*scenario.Fix, error) {
	if slices.ContainsFunc(s.Fixes, func(own scenario.Fix) bool { return string(own.Name) == nameOrFile }) {
		return files.Fix(nameOrFile, s)
	}
	files.InLabWords = carrier.InLabWords
	if data, err := files.Read(nameOrFile); err == nil && s.Replica != nil && catalog.KindOf(nameOrFile, data) == catalog.FixFile {
		// Check the file before it is translated, so that errors have the right line numbers.
		if _, err := files.FixFrom(nameOrFile, nil); err != nil {
			return nil, err
		}
		written := files.Bytes[nameOrFile]
		defer func() { files.Bytes[nameOrFile] = written }()
		files.Bytes[nameOrFile] = carrier.FixFile(data)
	}
	fix, err := files.Fix(nameOrFile, s)
	if err != nil {
		return nil, err
	}
	if err := f.script.complete(files, nameOrFile, fix, s); err != nil {
		return nil, err
	}
	carrier.Files(fix)
	fix.Warning, err = carrier.TakeProblems(fix.Name)
	if fix.Warning != "" {
		f.warnings = append(f.warnings, fix.Warning)
	}
	return fix, err
}

// scriptFlags apply to a --fix that is a script or a playbook. A fix file has fields instead.
type scriptFlags struct {
	on        []string
	rollback  string
	extraVars []string
	// steps are those that the flags have applied to.
	steps []scenario.Step
}

// complete applies the flags to a fix that is a script or a playbook, and leaves other fixes alone.
func (o *scriptFlags) complete(files catalog.Files, file string, fix *scenario.Fix, s *scenario.Scenario) error {
	if data, err := files.Read(file); err != nil || catalog.KindOf(file, data) == catalog.FixFile {
		return err
	}
	if o.rollback != "" {
		undo, err := files.Step(o.rollback)
		if err != nil {
			return fmt.Errorf("--rollback: %w", err)
		}
		fix.Rollback = []scenario.Step{undo}
	}
	variables, err := o.variables()
	if err != nil {
		return err
	}
	for _, step := range slices.Concat(fix.Steps, fix.Rollback) {
		o.steps = append(o.steps, step)
		if step.Playbook != nil {
			step.Playbook.ExtraVars = variables
		} else if len(o.on) > 0 {
			step.Script.Node = lists.Map(o.on, func(name string) scenario.Target { return scenario.Target(strings.TrimSpace(name)) })
		}
	}
	return scenario.CheckFix(file, fix, s)
}

// variables also reads "a=1 b='x y'" as two variables, as Ansible does.
func (o *scriptFlags) variables() (map[string]string, error) {
	variables := map[string]string{}
	lacksKey := func(pair string) bool { return !strings.Contains(pair, "=") }
	for _, value := range o.extraVars {
		pairs := pairPattern.FindAllString(value, -1)
		if len(pairs) == 0 || slices.ContainsFunc(pairs, lacksKey) {
			pairs = []string{value}
		}
		for _, pair := range pairs {
			key, text, found := strings.Cut(pair, "=")
			if !found {
				return nil, errors.New("--extra-vars takes KEY=VALUE; put other variables in group_vars/all.yml beside the playbook")
			}
			if isQuoted := len(text) > 1 && strings.ContainsAny(text[:1], `"'`) && text[0] == text[len(text)-1]; isQuoted {
				text = text[1 : len(text)-1]
			}
			variables[key] = text
		}
	}
	return variables, nil
}

var pairPattern = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\S)+`)

// checkUsed refuses a flag that had nothing to apply to.
func (o *scriptFlags) checkUsed() error {
	hasScript := slices.ContainsFunc(o.steps, func(step scenario.Step) bool { return step.Script != nil })
	hasPlaybook := slices.ContainsFunc(o.steps, func(step scenario.Step) bool { return step.Playbook != nil })
	switch {
	case len(o.on) > 0 && !hasScript:
		return errors.New("--on needs a script as --fix; a playbook or a fix file names its own nodes")
	case len(o.extraVars) > 0 && !hasPlaybook:
		return errors.New("--extra-vars needs a playbook as --fix; a fix file has the field extraVars")
	case o.rollback != "" && len(o.steps) == 0:
		return errors.New("--rollback needs a script or a playbook as --fix; a fix file has the field rollback")
	}
	return nil
}

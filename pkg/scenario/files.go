package scenario

import (
	"maps"
	"regexp"
	"slices"
)

// Script runs a script file.
type Script struct {
	Node Targets `yaml:"node" required:"true" help:"Where to run it."`
	File string  `yaml:"file" required:"true" help:"The path of the script, relative to this file. At most 1 MiB. The script runs unchanged."`
	// Text is the file's content. A Loader fills it in.
	Text string `yaml:"-"`
	// InLabWords is set by run --map. It replaces production's names with the lab's, and addresses with {{address NAME}}.
	InLabWords func(string) string `yaml:"-"`
}

// Playbook runs an Ansible playbook.
type Playbook struct {
	File      string            `yaml:"file" required:"true" help:"The path of the playbook, relative to this file. With its roles and files, at most 16 MiB."`
	ExtraVars map[string]string `yaml:"extraVars,omitempty" help:"Variables, as for ansible-playbook --extra-vars."`
	// Files are the playbook and all that it needs, by path. Main is the playbook's own path. A Loader fills both in.
	Files map[string][]byte `yaml:"-"`
	Main  string            `yaml:"-"`
	// InLabWords is as in Script, for each file and variable.
	InLabWords func(string) string `yaml:"-"`
}

// Loader reads the files that a script or playbook step names into the step.
type Loader func(*Step) error

// File is the name of a step's script or playbook.
func (s *Step) File() string {
	switch {
	case s.Script != nil:
		return s.Script.File
	case s.Playbook != nil:
		return s.Playbook.File
	}
	return ""
}

// Sources returns the text of a script or playbook step, by the name of each file.
func (s *Step) Sources() map[string][]byte {
	switch {
	case s.Script != nil && s.Script.Text != "":
		return map[string][]byte{s.Script.File: []byte(s.Script.Text)}
	case s.Playbook != nil:
		return s.Playbook.Files
	}
	return nil
}

// NeedsHost reports whether a step runs only on host nodes.
func (s *Step) NeedsHost() bool { return s.Script != nil || s.Playbook != nil }

// CheckFix finds the mistakes of a fix that was not read from a fix file. Its error is Problems, under the given name.
func CheckFix(name string, fix *Fix, s *Scenario) error {
	c := &checker{file: name, scenario: s}
	c.checkFix("", fix, machinesBeforeFix(s))
	return c.err()
}

var (
	variableName       = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	connectionVariable = regexp.MustCompile(`^ansible_(host|port|user|password|connection|private_key_file|ssh_.*)$`)
)

func (c *checker) checkPlaybook(at path, step *Step) {
	for _, name := range slices.Sorted(maps.Keys(step.Playbook.ExtraVars)) {
		switch where := at.field("extraVars").field(name); {
		case !variableName.MatchString(name):
			c.report(where, "%q is not the name of a variable", name)
		case connectionVariable.MatchString(name):
			c.report(where, "remove %s: Ansible connects to the lab's own nodes only", name)
		}
	}
	c.loadFiles(at.field("file"), step)
}

func (c *checker) loadFiles(at path, step *Step) {
	if c.load == nil || slices.Contains(c.malformed, at) {
		return
	}
	if err := c.load(step); err != nil {
		c.report(at, "%v", err)
	}
}

package scenario

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/lists"
)

// machineKind is a bit set of the kinds that a Target can have.
type machineKind int

const (
	serverMachine machineKind = 1 << iota
	agentMachine
	hostMachine
	standIn

	realNode   = serverMachine | agentMachine
	anyMachine = realNode | hostMachine
	anyNode    = realNode | standIn
)

var machineKindNames = map[machineKind]string{
	serverMachine: "a server",
	agentMachine:  "an agent",
	hostMachine:   "a side host",
	standIn:       "a Node with no kubelet",
}

// labState is the machines that exist at some step. Nil means that they are not known.
type labState map[Target]machineKind

var groups = labState{Servers: serverMachine, Agents: agentMachine, AllNodes: realNode}

var addressPattern = regexp.MustCompile(`\{\{address ([^{}\s]+)\}\}`)

// ExpandAddresses replaces each {{address NAME}} in the text of a step.
func ExpandAddresses(text string, addressOf func(Target) string) string {
	return addressPattern.ReplaceAllStringFunc(text, func(match string) string {
		return addressOf(Target(addressPattern.FindStringSubmatch(match)[1]))
	})
}

func (c *checker) checkTarget(at path, target Target, lab labState, allowed machineKind) {
	if lab == nil {
		return
	}
	kind, known := lab[target]
	if !known {
		choices := lists.Filter(slices.Sorted(maps.Keys(lab)), func(name Target) bool { return lab[name]&allowed != 0 })
		c.report(at, "unknown node %q%s", target, suggest(target, choices))
	} else if kind&allowed == 0 {
		c.report(at, "%s is %s, which cannot be used here", target, machineKindNames[kind])
	}
}

func (c *checker) checkTargets(at path, targets Targets, lab labState, allowed machineKind) {
	if len(targets) == 0 {
		c.report(at, "name at least one node")
	}
	for i, target := range targets {
		if kind, isGroup := groups[target]; !isGroup {
			c.checkTarget(at.index(i), target, lab, allowed)
		} else if kind&^allowed != 0 {
			c.report(at.index(i), "the group %q cannot be used here", target)
		}
	}
}

func (c *checker) addMachine(at path, name Name, kind machineKind, lab labState) {
	c.checkName(at, name)
	target := Target(name)
	if lab[target] != 0 || groups[target] != 0 {
		c.report(at, "the name %q is taken", name)
	}
	if len(name) > longestMachineName {
		c.report(at, "a machine's name has at most %d characters", longestMachineName)
	}
	if lab != nil {
		lab[target] = kind
	}
}

// checkOneOf reports a Step or a Symptom that does not set exactly one field.
func (c *checker) checkOneOf(at path, what string, value reflect.Value) {
	var set, all []string
	for field, fieldValue := range value.Fields() {
		name := yamlName(field)
		all = append(all, name)
		if !fieldValue.IsZero() || slices.Contains(c.malformed, at.field(name)) {
			set = append(set, name)
		}
	}
	if len(set) == 0 {
		c.report(at, "a %s needs one of %s", what, strings.Join(all, ", "))
	} else if len(set) > 1 {
		c.report(at, "this %s has %s; give each a list item of its own", what, strings.Join(set, " and "))
	}
}

func (c *checker) checkSteps(at path, steps []Step, lab labState) {
	for i := range steps {
		c.checkStep(at.index(i), &steps[i], lab)
	}
}

func (c *checker) checkStep(at path, step *Step, lab labState) {
	c.checkOneOf(at, "step", reflect.ValueOf(*step))
	switch {
	case step.Exec != nil:
		c.checkExec(at.field("exec"), step.Exec, lab)
	case step.Script != nil:
		c.checkTargets(at.field("script").field("node"), step.Script.Node, lab, realNode)
		c.loadFiles(at.field("script").field("file"), step)
	case step.Playbook != nil:
		c.checkPlaybook(at.field("playbook"), step)
	case step.Kubectl != nil:
		c.checkKubectl(at.field("kubectl"), step.Kubectl, lab)
	case step.Apply != "":
		c.checkManifest(at.field("apply"), step.Apply, lab)
	case step.Configure != nil:
		c.checkConfigure(at.field("configure"), step.Configure, lab)
	case step.Reboot != nil:
		c.checkTargets(at.field("reboot"), step.Reboot, lab, anyMachine)
	case step.Retire != nil:
		c.checkRetire(at.field("retire"), step.Retire, lab)
	case step.AddAgent != nil:
		at = at.field("addAgent")
		c.addMachine(at.field("name"), step.AddAgent.Name, agentMachine, lab)
		c.checkVersion(at.field("version"), step.AddAgent.Version)
		c.checkConfig(at.field("config"), step.AddAgent.Config)
	case step.ReplaceNode != nil:
		at = at.field("replaceNode")
		c.checkTarget(at.field("node"), step.ReplaceNode.Node, lab, realNode)
		if lab[step.ReplaceNode.Node] == serverMachine && lab[NthServer(1)] != serverMachine {
			c.report(at.field("node"), "the only server has no peer to join; use rebuild, or set cluster.servers")
		}
		c.checkVersion(at.field("version"), step.ReplaceNode.Version)
	case step.Upgrade != nil:
		at = at.field("upgrade")
		c.checkTargets(at.field("node"), step.Upgrade.Node, lab, realNode)
		c.checkVersion(at.field("version"), step.Upgrade.Version)
	case step.ClusterReset != "":
		c.checkTarget(at.field("clusterReset"), step.ClusterReset, lab, serverMachine)
	case step.RegisterNodes != nil:
		c.checkRegisterNodes(at.field("registerNodes"), step.RegisterNodes, lab)
	case step.AddHost != nil:
		at = at.field("addHost")
		c.checkCommand(at.field("command"), step.AddHost.Command, lab)
		c.addMachine(at.field("name"), step.AddHost.Name, hostMachine, lab)
		if step.AddHost.PingPort > 65535 {
			c.report(at.field("pingPort"), "a port is at most 65535")
		}
	case step.Rebuild != nil:
		c.checkNetwork(at.field("rebuild"), *step.Rebuild)
		maps.DeleteFunc(lab, func(_ Target, kind machineKind) bool { return kind == standIn })
	case step.WaitFor != nil:
		c.checkSymptom(at.field("waitFor"), step.WaitFor, lab)
	default:
		c.checkNodeList(at, step, lab)
	}
}

// checkNodeList checks a verb whose whole value is a list of real nodes.
func (c *checker) checkNodeList(at path, step *Step, lab labState) {
	for field, value := range reflect.ValueOf(*step).Fields() {
		if targets, _ := reflect.TypeAssert[Targets](value); targets != nil {
			c.checkTargets(at.field(yamlName(field)), targets, lab, realNode)
		}
	}
}

func (c *checker) checkRetire(at path, targets Targets, lab labState) {
	allowed := agentMachine
	if lab == nil || lab[NthServer(1)] == serverMachine {
		allowed = realNode
	}
	c.checkTargets(at, targets, lab, allowed)
	namesAllServers := slices.Contains(targets, Servers) || slices.Contains(targets, AllNodes)
	if allowed == realNode && namesAllServers {
		c.report(at, "a cluster cannot retire all its servers")
	}
}

func (c *checker) checkExec(at path, exec *Exec, lab labState) {
	allowed := anyMachine
	if exec.AtBoot != "" {
		allowed = realNode
		c.checkName(at.field("atBoot"), exec.AtBoot)
		if exec.Script == "" {
			c.report(at.field("atBoot"), "atBoot needs a script")
		}
	}
	c.checkTargets(at.field("node"), exec.Node, lab, allowed)
	if (len(exec.Command) == 0) == (exec.Script == "") && !slices.Contains(c.malformed, at.field("command")) {
		c.report(at, "exec needs either a command or a script")
	}
	c.checkAddresses(at.field("command"), strings.Join(exec.Command, "\n"), lab)
	c.checkAddresses(at.field("script"), exec.Script, lab)
}

func (c *checker) checkConfigure(at path, configure *Configure, lab labState) {
	allowed := realNode
	if configure.Network != (Network{}) {
		allowed = serverMachine
	} else if len(configure.Set)+len(configure.Unset) == 0 {
		c.report(at, "configure changes nothing")
	}
	c.checkTargets(at.field("node"), configure.Node, lab, allowed)
	c.checkNetwork(at, configure.Network)
	c.checkConfig(at.field("set"), configure.Set)
	for _, key := range configure.Unset {
		c.checkConfig(at.field("unset"), Config{key: nil})
	}
}

func (c *checker) checkRegisterNodes(at path, register *RegisterNodes, lab labState) {
	if register.Count < 1 || register.Count > maxStandIns {
		c.report(at.field("count"), "count must be from 1 to %d", maxStandIns)
		return
	}
	if len(register.PodCIDRs) > register.Count {
		c.report(at.field("podCIDRs"), "there are more podCIDRs than nodes")
	}
	if register.Live && register.DeadFor != 0 {
		c.report(at.field("deadFor"), "deadFor is for nodes that are not live")
	}
	for i, cidrs := range register.PodCIDRs {
		c.checkCIDRs(at.field("podCIDRs").index(i), cidrs)
	}
	// One mistake in the prefix is reported once, not for each node.
	for i, known := 0, len(c.problems); i < register.Count && len(c.problems) == known; i++ {
		c.addMachine(at.field("prefix"), Name(fmt.Sprintf("%s-%d", register.Prefix, i)), standIn, lab)
	}
}

func (c *checker) checkCommand(at path, command []string, lab labState) {
	if len(command) == 0 {
		c.report(at, "the command is empty")
	}
	c.checkAddresses(at, strings.Join(command, "\n"), lab)
}

// checkKubectl refuses flags that would send the command to another cluster.
func (c *checker) checkKubectl(at path, arguments []string, lab labState) {
	c.checkCommand(at, arguments, lab)
	for _, argument := range arguments {
		switch flag, _, _ := strings.Cut(argument, "="); flag {
		case "--":
			return
		case "--kubeconfig", "--context", "--cluster", "--server", "-s":
			c.report(at, "remove %s: steps run against the lab's own cluster only", flag)
		}
	}
}

func (c *checker) checkAddresses(at path, text string, lab labState) {
	for _, match := range addressPattern.FindAllStringSubmatch(text, -1) {
		target := Target(match[1])
		if isBuiltIn := slices.Contains([]Target{Outside, Operator, NodeNetwork, PodNetwork}, target); !isBuiltIn || lab[target] != 0 {
			c.checkTarget(at, target, lab, anyMachine)
		}
	}
}

func (c *checker) checkManifest(at path, manifest string, lab labState) {
	c.checkAddresses(at, manifest, lab)
	decoder := yaml.NewDecoder(strings.NewReader(addressPattern.ReplaceAllString(manifest, "address")))
	for {
		var object *struct {
			APIVersion string `yaml:"apiVersion"`
			Kind       string `yaml:"kind"`
		}
		switch err := decoder.Decode(&object); {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			c.report(at, "the manifest is not a Kubernetes object: %s", strings.Join(strings.Fields(err.Error()), " "))
			return
		case object == nil: // An empty document is allowed.
		case object.APIVersion == "" || object.Kind == "":
			c.report(at, "each object of the manifest needs an apiVersion and a kind")
		}
	}
}

func (c *checker) checkSymptom(at path, symptom *Symptom, lab labState) {
	c.checkOneOf(at, "symptom", reflect.ValueOf(*symptom))
	switch {
	case symptom.Event != nil:
		at = at.field("event")
		if symptom.Event.Reason == "" && symptom.Event.Contains == "" {
			c.report(at, "an event needs a reason or contains, or any event would match")
		}
		if symptom.Event.Node != "" {
			c.checkTarget(at.field("node"), symptom.Event.Node, lab, anyNode)
		}
	case symptom.Log != nil:
		at = at.field("log")
		c.checkTarget(at.field("node"), symptom.Log.Node, lab, anyMachine)
		if symptom.Log.Contains == "" {
			c.report(at.field("contains"), "contains is empty, so any line would match")
		}
	case symptom.Node != nil:
		c.checkTarget(at.field("node").field("name"), symptom.Node.Name, lab, anyNode)
	case symptom.Pod != nil:
		at = at.field("pod")
		if symptom.Pod.Status == "" && symptom.Pod.Contains == "" {
			c.report(at, "a pod needs a status or contains, or any starting pod would match")
		}
		if symptom.Pod.Node != "" {
			c.checkTarget(at.field("node"), symptom.Pod.Node, lab, realNode)
		}
	case symptom.ProbeFails != nil:
		at = at.field("probeFails")
		c.checkTarget(at.field("from"), symptom.ProbeFails.From, lab, realNode)
		c.checkTarget(at.field("to"), symptom.ProbeFails.To, lab, anyMachine)
	case symptom.CheckFails != "" && c.scenario != nil:
		name, names := symptom.CheckFails, c.namesOfChecks()
		if !slices.Contains(names, name) {
			c.report(at.field("checkFails"), "the scenario's checks have none named %q%s", name, suggest(name, names))
		}
	}
}

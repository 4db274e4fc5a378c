package steps

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var configureVerb = verb{
	describe: func(p *plan, step scenario.Step) result.Step {
		return p.configure(*step.Configure)
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.each(ctx, step.Configure.Node, func(ctx context.Context, m *cluster.Machine) error {
			return r.Cluster.Configure(ctx, m, *step.Configure)
		})
	},
}

// Each key goes in a drop-in of its own, which k3s reads after config.yaml. So no file of
// the operator's is rewritten to set a key, and a later change replaces an earlier one.
const (
	configFile  = "/etc/rancher/k3s/config.yaml"
	dropIns     = configFile + ".d"
	makeDropIns = "mkdir -p " + dropIns + "\n"

	unitNote = "A flag in k3s's unit outranks these files: look for the same key with systemctl cat."
)

// k3s reads these keys as lists, and those that end in -arg. The last file that sets one replaces all of its entries.
var (
	// An entry of these lists stands by itself, so a fix's can join the operator's.
	openLists = []string{"airgap-extra-registry", "node-label", "node-taint", "tls-san"}
	// These hold one entry for each IP family, or one choice.
	closedLists = []string{"cluster-dns", "node-external-dns", "node-external-ip", "node-internal-dns", "node-ip"}
)

// setting is a key of config.yaml. One that ends in + adds to a list.
type setting struct {
	key    string
	values scenario.List
}

func settingsOf(network scenario.Network, dualStack bool) []setting {
	var settings []setting
	for _, s := range []setting{
		{"cluster-cidr", scenario.List{string(network.ClusterCIDR)}},
		{"service-cidr", scenario.List{string(network.ServiceCIDR)}},
		{"flannel-backend", scenario.List{network.FlannelBackend}},
	} {
		if s.values[0] != "" {
			settings = append(settings, s)
		}
	}
	addMask := func(flag string, length int) {
		if length != 0 {
			settings = append(settings, setting{"kube-controller-manager-arg+", scenario.List{fmt.Sprintf("%s=%d", flag, length)}})
		}
	}
	// A dual-stack cluster refuses the plain flag.
	if dualStack || strings.Contains(string(network.ClusterCIDR), ":") {
		addMask("node-cidr-mask-size-ipv4", network.NodeMask)
	} else {
		addMask("node-cidr-mask-size", network.NodeMask)
	}
	addMask("node-cidr-mask-size-ipv6", network.NodeMaskIPv6)
	return settings
}

func describeSettings(settings []setting) string {
	var parts []string
	for _, s := range settings {
		// Within a sentence, a secret could no longer be told from prose.
		parts = append(parts, safetext.Mask(s.key+": "+flowYAML(valueOf(s.values))))
	}
	if parts == nil {
		return "the same settings"
	}
	return strings.Join(parts, " and ")
}

func (p *plan) configure(change scenario.Configure) result.Step {
	settings := settingsOf(change.Network, p.dualStack)
	for _, key := range slices.Sorted(maps.Keys(change.Set)) {
		settings = append(settings, setting{key, change.Set[key]})
	}
	step := result.Step{Notes: []string{unitNote}}
	var did []string
	script := makeDropIns
	for _, key := range change.Unset {
		did, script = append(did, "remove "+key), script+p.unset(key)
	}
	if len(settings) > 0 {
		did = append(did, "set "+describeSettings(settings))
	}
	for _, s := range settings {
		lines, replacesList := p.set(s)
		if script += lines; replacesList {
			step.Notes = append(step.Notes, "This replaces the whole of "+s.key+": add the entries that only your hosts have.")
		}
	}
	step.Summary = fmt.Sprintf("In k3s's configuration on %s, %s.", inTurn(change.Node), strings.Join(did, ", "))
	step.Actions = p.onEach(change.Node, always(script))
	return step
}

func (p *plan) set(s setting) (script string, replacesList bool) {
	key, adds := strings.CutSuffix(s.key, "+")
	isOpenList, changedBefore := strings.HasSuffix(key, "-arg") || slices.Contains(openLists, key), p.keysChanged[key]
	p.keysChanged[key] = true
	if changedBefore && !adds {
		script = removeDropIns(key)
	}
	// Where the lab's cluster had no such entries, the fix added them, so production keeps its own.
	if adds || isOpenList && !p.keysBefore[key] {
		flag, _, _ := strings.Cut(strings.Join(s.values, "-"), "=")
		return script + writeDropIn(key+"_"+flag, key+"+", s.values), false
	}
	isList := isOpenList || slices.Contains(closedLists, key) || len(s.values) > 1
	return script + writeDropIn(key, key, s.values), isList
}

// unset edits the operator's own files only for a key that the fix did not bring.
func (p *plan) unset(key string) string {
	script := removeDropIns(key)
	if p.keysChanged[key] && !p.keysBefore[key] {
		return script
	}
	// The key's line goes, and the lines of its list.
	edit := fmt.Sprintf(`/^%[1]s+*:/,/^[^ #-]/{/^%[1]s+*:/d;/^[ -]/d;}`, fileSafe(key))
	return script + fmt.Sprintf("for file in %s %s/*.yaml; do\n  [ ! -f \"$file\" ] || sed -i.bak '%s' \"$file\"\ndone\n",
		configFile, dropIns, edit)
}

var notFileSafe = regexp.MustCompile(`[^\w-]+`)

func fileSafe(name string) string {
	const longest = 100
	safe := notFileSafe.ReplaceAllString(name, "-")
	return safe[:min(len(safe), longest)]
}

// dropIn is named so that k3s reads it last.
func dropIn(name string) string { return dropIns + "/zz-" + fileSafe(name) }

func writeDropIn(name, key string, values scenario.List) string {
	line := flowYAML(key) + ": " + flowYAML(valueOf(values))
	return feed("cat >"+dropIn(name)+".yaml", line)
}

func removeDropIns(key string) string {
	return fmt.Sprintf("rm -f %[1]s.yaml %[1]s_*.yaml\n", dropIn(key))
}

// valueOf is a scalar for one value, and a list for several.
func valueOf(values scenario.List) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, value := range values {
		tag := "!!str"
		if value == "true" || value == "false" {
			tag = "!!bool"
		}
		list.Content = append(list.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: value})
	}
	if len(values) == 1 {
		return list.Content[0]
	}
	return list
}

func flowYAML(value any) string {
	var node yaml.Node
	_ = node.Encode(value) // Strings, nodes and a scenario's own types always encode.
	if node.Kind != yaml.ScalarNode {
		node.Style = yaml.FlowStyle
	}
	text, _ := yaml.Marshal(&node)
	return strings.TrimSpace(string(text))
}

package nodes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var versionSkew = rule.Detector{
	ID:        "version-skew",
	Summary:   "A node is newer than its server or far older, or needs an API that the server lacks.",
	Scenarios: []string{"version-skew", "csinode-api-missing"},
	From:      needVersions,
	Rules:     skewMessageRules(),
	Checks: []rule.Check{{
		Reasons: []detector.Reason{"kubelet-newer", "kubelet-older", csiNodeMissing.Reason},
		Context: []evidence.Sign{servicesUnread},
		Find:    outOfPolicy,
	}},
}

var versionsOf = rule.Once(readVersions)

// skewMessageRules returns the rules for messages.
// They are silent when the versions themselves show the skew, and that finding then quotes their messages.
func skewMessageRules() []rule.Rule {
	csiNode := csiNodeMissing
	csiNode.Observed = kubeletsWithoutCSINode
	csiNode.When = func(f *rule.Facts, _ message.Message) bool { return len(versionsOf(f).newer) == 0 }
	rules := []rule.Rule{csiNode}
	for _, r := range skewRules {
		own := r.When
		r.When = func(f *rule.Facts, msg message.Message) bool {
			return len(versionsOf(f).newer)+len(versionsOf(f).older) == 0 && (own == nil || own(f, msg))
		}
		rules = append(rules, r)
	}
	return rules
}

func outOfPolicy(f *rule.Facts) (findings []detector.Finding) {
	v := versionsOf(f)
	if len(v.newer) > 0 {
		findings = append(findings, newerKubelets(f, v))
	}
	if len(v.older) > 0 {
		findings = append(findings, olderKubelets(v))
	}
	return findings
}

func newerKubelets(f *rule.Facts, v versions) detector.Finding {
	nodes, texts, quotes := describePrograms(v.newer)
	found := detector.Finding{
		Severity: detector.Warning,
		Message: fmt.Sprintf("the kubelet of %s is %s and the server is %s, but a kubelet must never be newer than the API server.",
			say.Nodes(nodes...), say.List(texts), v.server.text),
		Objects: say.NodeRefs(nodes...),
		Fixes:   []detector.Fix{matchVersions(f, nodes, v.server.text)},
	}
	messages := csiNodeMissing.Current(f)
	if len(messages) > 0 {
		found.Reason, found.Details = csiNodeMissing.Reason, []string{csiMigrationGone}
	}
	for _, r := range skewRules {
		messages = append(messages, r.Current(f)...)
	}
	found.Evidence = slices.Concat(quotes[:1], []evidence.Quote{v.server.quote}, messages.Quotes(), quotes[1:])
	farAhead := v.exact && slices.ContainsFunc(v.newer, func(p program) bool { return p.minor > v.server.minor+1 })
	lacksServices := f.Find(servicesUnread).Any(func(msg message.Message) bool {
		return msg.Node == "" || slices.Contains(nodes, msg.Node)
	})
	if len(messages) > 0 || farAhead || lacksServices {
		found.Severity = detector.Error
	}
	return found
}

func olderKubelets(v versions) detector.Finding {
	nodes, texts, quotes := describePrograms(v.older)
	first, repeat := rule.FirstInTurn(nodes)
	return detector.Finding{
		Reason:   "kubelet-older",
		Severity: detector.Warning,
		Message: fmt.Sprintf("the kubelet of %s is %s and the server is %s, "+
			"but such a kubelet may be at most %d minor versions older than the API server.",
			say.Nodes(nodes...), say.List(texts), v.server.text, v.older[0].allowedLag()),
		Objects:  say.NodeRefs(nodes...),
		Evidence: append([]evidence.Quote{v.server.quote}, quotes...),
		Fixes: []detector.Fix{{
			Summary: fmt.Sprintf("Drain the node and upgrade it to %s.", v.server.text) + repeat,
			Commands: []string{
				distro.Drain(first...), "kubectl uncordon " + say.Operands("NODE", first...) + "  # after the upgrade", "kubectl get nodes",
			},
			Caution: distro.DrainCaution,
		}},
	}
}

const csiMigrationGone = "The `CSIMigration: false` workaround no longer exists: " +
	"the feature gate was removed, and a kubelet that is given it does not start."

// kubeletsWithoutCSINode returns the kubelets that need CSINode, if the server was seen not to serve it.
func kubeletsWithoutCSINode(f *rule.Facts) message.List {
	var messages message.List
	for _, kubelet := range versionsOf(f).kubelets {
		if kubelet.minor >= csiNodeSince && csiNodeLack(f) == rule.Holds {
			messages = append(messages, message.Observation(kubelet.node,
				say.Quote(evidence.Source{Name: "API discovery"}, "storage.k8s.io/v1 has no csinodes")))
		}
	}
	return messages
}

func adviseOnCSINode(m rule.Match, found *detector.Finding) {
	const listAPIs = "kubectl api-resources --api-group=storage.k8s.io"
	found.Fixes = m.Advise(rule.Fix{
		Summary: "Serve the API: remove the runtime-config setting that turns it off, and restart the servers, then the nodes.",
		Commands: []rule.Command{
			rule.OnServers("sudo grep -rs runtime-config /etc/rancher /etc/systemd/system /etc/kubernetes/manifests"), rule.Run(listAPIs),
		},
		RehearsedBy: "csinode-api-missing/serve-api",
	})
	v := versionsOf(m.Facts)
	if v.comparable() && v.exact && v.server.minor >= csiNodeSince {
		found.Details = slices.Insert(found.Details, 0,
			fmt.Sprintf("This is a missing API, not a skew: the server is %s, and no kubelet is newer.", v.server.text))
		return
	}
	found.PossibleCauses = []detector.PossibleCause{
		{Summary: "The kubelet is newer than the API server. CSINode v1 came with 1.17.", Command: compareCommand},
		{Summary: "The API is turned off with --runtime-config.", Command: listAPIs},
	}
	found.Fixes = slices.Insert(found.Fixes, 0, matchVersions(m.Facts, m.Nodes, v.server.text))
}

const compareCommand = "kubectl version; kubectl get nodes"

func matchVersions(f *rule.Facts, nodes []string, server string) detector.Fix {
	fix := detector.Fix{
		Summary: fmt.Sprintf("Install %s on %s, or upgrade the servers first.",
			cmp.Or(server, "the server's version"), cmp.Or(say.List(say.Names(nodes)), "the node")),
		Caution:     "Servers are upgraded one minor version at a time, and are never downgraded.",
		RehearsedBy: "version-skew/match-versions",
	}
	first, repeat := rule.FirstInTurn(nodes)
	install := f.Distro().ReinstallAgent(server, first...)
	if server == "" || len(install) == 0 {
		// A drain with no install after it would only evict the pods.
		fix.Commands = []string{compareCommand}
		fix.Caution += " Drain a node before you change its version."
		return fix
	}
	// The scenario replaces the machine, which says nothing of a downgrade in place.
	fix.Commands, fix.RehearsedBy = install, ""
	fix.Summary += repeat
	fix.Caution += " The installer rewrites the service, so give it the node's other options again."
	if len(nodes) > 0 {
		fix.Commands = slices.Concat([]string{distro.Drain(first...)}, fix.Commands,
			[]string{"kubectl uncordon " + say.Operands("NODE", first...)})
		fix.Caution += " " + distro.DrainCaution
	}
	fix.Commands = append(fix.Commands, compareCommand)
	return fix
}

func describePrograms(programs []program) (nodes, texts []string, quotes []evidence.Quote) {
	for _, p := range programs {
		nodes, texts, quotes = append(nodes, p.node), append(texts, p.text), append(quotes, p.quote)
	}
	return say.Names(nodes), say.Names(texts), quotes
}

// csiNodeSince is the minor version from which kubelets need CSINode v1.
const csiNodeSince = 17

// program is a Kubernetes 1.x program.
type program struct {
	node, text string
	minor      uint
	quote      evidence.Quote
}

func parseProgram(node, what, text string, source evidence.Source) (program, bool) {
	parsed, err := version.ParseGeneric(text)
	// k3s's own 1.0 was Kubernetes 1.16.
	if err != nil || parsed.Major() != 1 || parsed.Minor() == 0 {
		return program{}, false
	}
	return program{node: node, text: text, minor: parsed.Minor(), quote: say.Quote(source, "%s is %s", what, text)}, true
}

func (p program) allowedLag() uint {
	if p.minor < 25 {
		return 2
	}
	return 3
}

type versions struct {
	server program
	// exact means that server is the API server's own version, and not a control plane kubelet's, which may lag.
	exact    bool
	kubelets []program
	// newer and older are the kubelets that the skew policy does not allow.
	newer, older []program
}

func readVersions(f *rule.Facts) (v versions) {
	for _, node := range f.Nodes {
		kubelet, ok := parseProgram(node.Name, "the kubelet of "+node.Name, node.KubeletVersion, node.Source)
		if !ok {
			continue
		}
		// Servers differ for a while during an upgrade, and each one's kubelet talks to its own.
		if node.Server && kubelet.minor > v.server.minor {
			v.server, v.exact = kubelet, strings.Contains(kubelet.text, "k3s") || strings.Contains(kubelet.text, "rke2")
		}
		// A kubelet that cannot make its CSINode stops reporting, but is still there.
		gone := f.Live() && node.Readiness == evidence.Unreachable && csiNodeLack(f) != rule.Holds
		if !gone {
			v.kubelets = append(v.kubelets, kubelet)
		}
	}
	fromServerNode := v.server
	// A log can hold several starts, and the last one counts.
	hasServer, hasKubelet := false, map[string]bool{}
	for _, seen := range slices.Backward(f.Versions) {
		p, ok := parseProgram(seen.Node, string(seen.Component), seen.Version, seen.Source)
		isBetter := p.minor >= fromServerNode.minor || !v.exact
		switch {
		case !ok:
		case seen.Component == evidence.APIServer && !hasServer && isBetter:
			v.server, v.exact, hasServer = p, true, true
		case seen.Component == evidence.Kubelet && f.Node(seen.Node) == nil && !f.Live() && !hasKubelet[seen.Node]:
			v.kubelets, hasKubelet[seen.Node] = append(v.kubelets, p), true
		}
	}
	for _, kubelet := range v.kubelets {
		switch {
		case !v.comparable():
		case kubelet.minor > v.server.minor:
			v.newer = append(v.newer, kubelet)
		case v.server.minor-kubelet.minor > kubelet.allowedLag():
			v.older = append(v.older, kubelet)
		}
	}
	return v
}

func (v versions) comparable() bool { return v.server.text != "" && len(v.kubelets) > 0 }

// csiNodeLack says whether the server was seen to lack the CSINode API.
func csiNodeLack(f *rule.Facts) rule.State {
	for _, api := range f.APIs {
		if api.GroupVersion == "storage.k8s.io/v1" && api.Resource == "csinodes" {
			return rule.HoldsIf(!api.Served)
		}
	}
	return rule.Unknown
}

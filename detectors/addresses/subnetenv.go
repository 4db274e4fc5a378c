package addresses

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var subnetEnvUnreadable = evidence.Sign{
	ID: "subnet-env-unreadable",
	Phrases: []string{
		"subnet.env: no such file", "loadFlannelSubnetEnv failed", "failed to load flannel 'subnet.env' file",
		"subnet.env is missing FLANNEL_", "open " + k3s.SubnetEnvFile,
	},
	Details: rule.Details(sandbox.PodDetail, `Couldn't \w+ (?P<previous>previous) FLANNEL_`),
}

var missingSubnetEnv = rule.Detector{
	ID:        "missing-subnet-env",
	Summary:   "Pods cannot start because flannel has not written " + k3s.SubnetEnvFile + ".",
	Scenarios: []string{"missing-subnet-env", "cidr-exhaustion"},
	Causes: []detector.ID{
		"podcidr-unassigned", "cidr-exhaustion", "flannel-lease-exhaustion", "cidr-mismatch", "version-skew", "stale-node-address",
	},
	Rules: []rule.Rule{withoutPodCIDR(), fileMissing()},
}

// lacksFile is what the two rules share.
var lacksFile = rule.Rule{
	From:  need.Any(need.NodeLogOrEvents, need.SubnetEnv),
	Signs: []evidence.Sign{subnetEnvUnreadable},
	// flannel itself reads the file of its last start, and goes on without it.
	Unless:   []string{"previous"},
	Context:  facts.PluginSigns,
	Observed: missingOnHosts,
	Now: func(f *rule.Facts, msg message.Message) rule.State {
		if host := f.Host(msg.Node); host != nil && host.SubnetEnv != nil {
			return rule.HoldsIf(host.SubnetEnv.Missing || len(host.SubnetEnv.Subnets) == 0)
		}
		return rule.Unknown
	},
	Passed: []rule.Ending{
		rule.PodStarted, rule.OnlyAtBoot, rule.After(facts.FlannelUp),
		rule.EndsWhen(func(f *rule.Facts, msg message.Message) bool { return f.Timeline(facts.FlannelUp).InFlight(msg) }),
	},
	Severity: detector.Error,
	Says:     "{{have}} no usable " + k3s.SubnetEnvFile + ", so {{blocked}}.",
}

// withoutPodCIDR gives no advice, since its cause is another detector's finding.
func withoutPodCIDR() rule.Rule {
	r := lacksFile
	r.Reason = "no-podcidr"
	r.When = func(f *rule.Facts, msg message.Message) bool {
		node := f.Node(msg.Node)
		return node != nil && node.PodCIDRsSeen && len(node.PodCIDRs) == 0
	}
	return r
}

func fileMissing() rule.Rule {
	r := lacksFile
	r.Reason, r.OtherReasons, r.Amend = "file-missing", []detector.Reason{notInstalled}, explainMissingFile
	r.Said = "pods on {{nodes}} failed because " + k3s.SubnetEnvFile + " was missing, which is normal while flannel starts"
	for _, obstacle := range obstacles {
		r.OtherReasons, r.Context = append(r.OtherReasons, obstacle.Reason), slices.Concat(r.Context, obstacle.Signs)
	}
	return r
}

func missingOnHosts(f *rule.Facts) message.List {
	var messages message.List
	for i := range f.Hosts {
		host := &f.Hosts[i]
		if host.SubnetEnv != nil && host.SubnetEnv.Missing && runsPods(f, host) && !facts.NoCNIConfig(host, "flannel") {
			messages = append(messages,
				message.Observation(host.Node, say.Quote(host.SubnetEnv.Source, k3s.SubnetEnvFile+" does not exist")))
		}
	}
	if len(messages) > 0 && facts.PluginOf(f.Evidence) == facts.OtherPlugin {
		return nil
	}
	return messages
}

// runsPods is false for a machine that is known not to be a Node.
func runsPods(f *rule.Facts, host *evidence.Host) bool {
	mayBeUnlisted := host.Node == "" || !f.HasAll(evidence.NodeList)
	mayBeANode := !f.Live() && mayBeUnlisted
	return f.Node(host.Node) != nil || mayBeANode
}

// obstacles stop flannel from starting. They raise no finding themselves, and only explain why the file is missing.
var obstacles = []rule.Rule{
	{
		Reason: "node-list-refused", Signs: []evidence.Sign{facts.NodeListRefused}, Passed: flannelStarted,
		Says:  "The agent is refused the list of nodes, which its flannel needs. Servers of 1.32 and later deny it to older k3s agents.",
		Fixes: []rule.Fix{{Summary: "Upgrade the agent to the server's version.", Commands: []rule.Command{rule.OnNodes("k3s --version")}}},
	},
	{
		Reason: "br-netfilter-missing", Passed: flannelStarted,
		Signs: []evidence.Sign{{ID: "br-netfilter-missing", Phrases: []string{"Failed to check br_netfilter"}}},
		Says:  "flannel exits because the br_netfilter module is not loaded.",
		Fixes: []rule.Fix{{Summary: "Load the module, now and at boot.", Commands: []rule.Command{
			rule.OnHosts("sudo modprobe br_netfilter"), rule.OnHosts("echo br_netfilter | sudo tee /etc/modules-load.d/br_netfilter.conf"),
		}}},
	},
	{
		Reason: "vxlan-unsupported", Passed: flannelStarted,
		Signs: []evidence.Sign{{ID: "vxlan-unsupported", Phrases: []string{
			"registering network: operation not supported", "flannel exited: operation not supported",
			"flannel network: operation not supported",
		}}},
		Says: "flannel exits because the kernel cannot create its device, most often because the vxlan module is missing.",
		Fixes: []rule.Fix{{
			Summary:  "Install the package with the kernel's extra modules, and load vxlan.",
			Commands: []rule.Command{rule.OnHosts("sudo modprobe vxlan")},
		}},
	},
	{
		Reason: "api-unreadable", Passed: flannelStarted,
		Signs: []evidence.Sign{{ID: "flannel-api-failed", Phrases: []string{"Failed to create SubnetManager"}}},
		Says:  "flannel exits because it cannot read from the API server.",
		Fixes: []rule.Fix{{
			Summary: "Fix the cause in flannel's message: its connection to the API server, which kube-proxy provides, or its RBAC role.",
		}},
	},
}

const notInstalled detector.Reason = "flannel-not-installed"

// explainMissingFile adds the cause if the evidence shows one, and ranks the causes if not.
func explainMissingFile(m rule.Match, found *detector.Finding) {
	f := m.Facts
	hasPodCIDR := eachNode(m, func(node *evidence.Node) bool { return len(node.PodCIDRs) > 0 })
	if hasPodCIDR {
		found.Message = fmt.Sprintf("%s; %s a podCIDR, so the cause is not exhaustion.",
			strings.TrimSuffix(found.Message, "."), say.Agree(len(m.Nodes), "it has", "each has"))
	}
	if f.Live() && firstTries(m.Messages) {
		found.Severity = detector.Warning
		found.Details = append(found.Details,
			"Each pod has failed only once, which is normal while flannel starts. Look again in a minute.")
	}
	for _, obstacle := range obstacles {
		for _, msg := range obstacle.Current(f) {
			if msg.Node == "" || len(m.Nodes) == 0 || slices.Contains(m.Nodes, msg.Node) {
				found.Reason, found.Fixes = obstacle.Reason, m.Advise(obstacle.Fixes...)
				found.Details = append(found.Details, obstacle.Says)
				found.Evidence = slices.Insert(found.Evidence, 1, msg.Quote)
				return
			}
		}
	}
	if f.HasAll(evidence.PodList) && f.Distro().FlannelInPods() && !slices.ContainsFunc(f.Pods, facts.IsFlannelPod) {
		found.Reason = notInstalled
		found.Details = append(found.Details, "The cluster has no flannel pod, so flannel's CNI file is probably a leftover.")
		found.Fixes = m.Advise(rule.Fix{
			Summary:  "Install flannel, or, if another plugin is meant to run, move flannel's CNI file away.",
			Commands: []rule.Command{rule.OnNodes("sudo mv {{distro.CNIConfDir}}/10-flannel.conflist /root/")},
		})
		return
	}
	rankCauses(m, found, hasPodCIDR)
}

func rankCauses(m rule.Match, found *detector.Finding, hasPodCIDR bool) {
	flannelLog := func(m rule.Match) []string { return []string{m.Facts.Distro().FlannelLog(m.Nodes...)} }
	lost := rule.Cause{
		Summary: "The file was removed. flannel writes it only as it starts, and its log then says that it did.", Command: flannelLog,
	}
	stopped := rule.Cause{Summary: "flannel has stopped before writing the file. Its log says why.", Command: flannelLog}
	restart := rule.Fix{
		Summary:  "Restart flannel on {{nodes}}, which writes the file again. Running pods are not disturbed.",
		Commands: []rule.Command{rule.RestartFlannel, rule.OnNodes("cat " + k3s.SubnetEnvFile)},
		Caution:  "Do not write the file by hand: with another subnet in it, the node's running pods lose their traffic.",
	}
	if m.Facts.Distro().Name == distro.K3d {
		restart.Summary = "Restart {{nodes}}, which writes the file again. Its pods restart with it."
	}
	if rule.IfK3s(m) {
		restart.RehearsedBy = "missing-subnet-env/restart-agent"
	}
	found.PossibleCauses = m.Rank(lost, stopped)
	if !hasPodCIDR {
		restart.Summary = "If the node has a podCIDR, restart flannel there, which writes the file again. " +
			"Without one, a restart does nothing."
		found.PossibleCauses = m.Rank(
			rule.Cause{
				Detector: "podcidr-unassigned", Summary: "The node has no podCIDR, because the range is used up or allocation is off.",
				Command: rule.Run(podcidr.ListCommand),
			},
			stopped, lost,
			rule.Cause{
				Summary: "flannel is not installed, and its CNI file is a leftover.",
				Command: rule.OnNodes("sudo ls {{distro.CNIConfDir}}"),
			},
		)
	}
	found.Fixes = m.Advise(restart)
}

// firstTries reports whether no pod has failed more than once, and no host was seen to lack the file.
func firstTries(messages message.List) bool {
	tries := map[evidence.Ref]int{}
	for _, msg := range messages {
		if tries[msg.Object] += msg.Count; tries[msg.Object] > 1 || msg.IsObservation() {
			return false
		}
	}
	return true
}

package addresses

import (
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var subnetEnvUnreadable = evidence.Sign{
	ID: "subnet-env-unreadable",
	Phrases: []string{
		"subnet.env: no such file", "loadFlannelSubnetEnv failed", "failed to load flannel 'subnet.env' file",
		"subnet.env is missing FLANNEL_", "open /run/flannel/subnet.env",
	},
	Details: []*regexp.Regexp{sandbox.PodDetail, regexp.MustCompile(`Couldn't \w+ (?P<previous>previous) FLANNEL_`)},
}

var missingSubnetEnv = rule.Detector{
	ID:        "missing-subnet-env",
	Summary:   "Pods cannot start because flannel has not written /run/flannel/subnet.env.",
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
	Observed: lookedForInVain,
	Now: func(f *rule.Facts, msg detector.Message) rule.State {
		if host := f.Host(msg.Node); host != nil && host.SubnetEnv != nil {
			return rule.HoldsIf(host.SubnetEnv.Missing || len(host.SubnetEnv.Subnets) == 0)
		}
		return rule.Unknown
	},
	Passed: []rule.Ending{
		rule.PodStarted, rule.OnlyAtBoot, rule.After(facts.FlannelUp), rule.EndsBy(message.Timeline.InFlight, facts.FlannelUp),
	},
	Severity: detector.Error,
	Says:     "{{have}} no usable /run/flannel/subnet.env, so {{blocked}}.",
}

// withoutPodCIDR gives no advice, since its cause is another detector's finding.
func withoutPodCIDR() rule.Rule {
	r := lacksFile
	r.Reason = "no-podcidr"
	r.When = func(f *rule.Facts, msg detector.Message) bool {
		node := f.Node(msg.Node)
		return node != nil && node.PodCIDRsSeen && len(node.PodCIDRs) == 0
	}
	return r
}

func fileMissing() rule.Rule {
	r := lacksFile
	r.Reason, r.OtherReasons, r.Amend = "file-missing", []detector.Reason{notInstalled}, explainMissingFile
	r.Said = "pods on {{nodes}} once failed for want of /run/flannel/subnet.env, but not now; " +
		"a few such failures are normal while flannel starts."
	for _, obstacle := range obstacles {
		r.OtherReasons, r.Context = append(r.OtherReasons, obstacle.Reason), slices.Concat(r.Context, obstacle.Signs)
	}
	return r
}

func lookedForInVain(f *rule.Facts) []detector.Message {
	var messages []detector.Message
	for i := range f.Hosts {
		host := &f.Hosts[i]
		if host.SubnetEnv != nil && host.SubnetEnv.Missing && runsPods(f, host) && !facts.NoCNIConfig(host, "flannel") {
			messages = append(messages, rule.Observation(host.Node, say.Quote(host.SubnetEnv.Source, "/run/flannel/subnet.env does not exist")))
		}
	}
	if len(messages) > 0 && facts.PluginOf(f.Evidence) == facts.OtherPlugin {
		return nil
	}
	return messages
}

// runsPods is false for a machine that is known not to be a Node.
func runsPods(f *rule.Facts, host *evidence.Host) bool {
	mayBeUnlisted := host.Node == "" || !facts.Complete(f.Evidence, evidence.NodeList)
	return f.Node(host.Node) != nil || !f.Live() && mayBeUnlisted
}

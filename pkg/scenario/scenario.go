// Package scenario is the format of scenario files and fix files.
//
// The help tags are the source of the JSON Schema and of docs/scenario-format.md.
package scenario

import (
	"cmp"
	"time"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// APIVersion is the format version that files declare.
const APIVersion = "k3repro/v1"

// Scenario is a failure, its expected diagnosis, and fixes to try.
type Scenario struct {
	APIVersion  string   `yaml:"apiVersion" required:"true" oneOf:"k3repro/v1" help:"The format version."`
	Kind        string   `yaml:"kind" required:"true" oneOf:"Scenario" help:"The kind of file."`
	Name        Name     `yaml:"name" required:"true" help:"Names the scenario in reports and folders."`
	Summary     string   `yaml:"summary,omitempty" help:"One line."`
	Description string   `yaml:"description,omitempty" help:"The mechanism, and what is modelled rather than real."`
	Replica     *Replica `yaml:"replica,omitempty" help:"The cluster that this scenario was copied from. replicate writes this."`
	Cluster     Cluster  `yaml:"cluster,omitempty" help:"Servers named server-0, server-1 and so on, and agents named agent-0, agent-1 and so on."`
	Setup       []Step   `yaml:"setup,omitempty" help:"Steps that run before the cluster is checked for health."`
	Workloads   []string `yaml:"workloads,omitempty" help:"Manifests, applied after setup. After a fix, their Pods, Deployments, StatefulSets and DaemonSets must still have all their replicas."`
	Checks      []Check  `yaml:"checks,omitempty" help:"Custom checks, which must pass after a fix."`
	FaultAtBoot bool     `yaml:"faultAtBoot,omitempty" help:"The fault is there from the first boot, so the healthy stage is reported as not checked."`
	Break       []Step   `yaml:"break,omitempty" help:"Steps that cause the fault."`
	Expect      Expect   `yaml:"expect,omitempty" help:"What the fault looks like. With no symptoms, the cluster must be healthy after the break steps."`
	// Period lengthens the quiet window.
	Period   time.Duration `yaml:"period,omitempty" help:"How often the fault recurs. After a fix, no symptom may recur for three periods or 10s, whichever is longer."`
	Deadline time.Duration `yaml:"deadline,omitempty" help:"How long the cluster may take to recover after a fix's last step. The default and the minimum are 60s."`
	Budget   *Budget       `yaml:"budget,omitempty" help:"Limits on the cost of each fix that has no budget of its own."`
	Fixes    []Fix         `yaml:"fixes,omitempty" help:"The fixes to test. Each gets its own cluster."`

	file string
}

// File is the name that the scenario was parsed under.
func (s *Scenario) File() string { return s.file }

// AllSteps returns every step of the scenario, of its fixes and of their rollbacks. Changing one changes the scenario.
func (s *Scenario) AllSteps() []*Step {
	lists := [][]Step{s.Setup, s.Break}
	for _, fix := range s.Fixes {
		lists = append(lists, fix.Steps, fix.Rollback)
	}
	var all []*Step
	for _, list := range lists {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

// Name is a lower-case name that is safe in paths, host names and labels.
type Name string

// CIDRs is one range, or an IPv4 and an IPv6 range with a comma between them.
type CIDRs string

// Version is a Kubernetes minor version such as 1.32, or a release such as v1.32.8+k3s1.
type Version string

// Replica describes the cluster that a scenario was copied from.
type Replica struct {
	Warning     string   `yaml:"warning,omitempty" help:"Why this scenario may not have the same fault as that cluster. It is shown first with each verdict."`
	Servers     int      `yaml:"servers,omitempty" help:"How many servers that cluster has."`
	Differences []string `yaml:"differences,omitempty" help:"Differences from that cluster that can affect a fix. They are shown with each verdict."`
	// InSourceWords is set by run --map. It replaces the lab's names and addresses with production's, for the runbook.
	InSourceWords func(string) string `yaml:"-"`
}

// Network is the part of k3s's configuration that sets the address ranges.
type Network struct {
	ClusterCIDR    CIDRs  `yaml:"clusterCIDR,omitempty" help:"The pod range. k3s's default is 10.42.0.0/16."`
	ServiceCIDR    CIDRs  `yaml:"serviceCIDR,omitempty" help:"The service range. k3s's default is 10.43.0.0/16."`
	NodeMask       int    `yaml:"nodeMask,omitempty" help:"The length of a node's IPv4 subnet. The default is 24."`
	NodeMaskIPv6   int    `yaml:"nodeMaskIPv6,omitempty" help:"The length of a node's IPv6 subnet. The default is 64."`
	FlannelBackend string `yaml:"flannelBackend,omitempty" oneOf:"vxlan,host-gw,wireguard-native" help:"The default is vxlan."`
}

// Cluster is the cluster that a scenario starts with.
type Cluster struct {
	Version      Version  `yaml:"version,omitempty" help:"A minor version such as \"1.32\", or a release such as v1.32.8+k3s1. The default is the pinned one."`
	Servers      int      `yaml:"servers,omitempty" help:"How many servers to start: 1, the default, or 3 or 5 on embedded etcd."`
	Agents       int      `yaml:"agents,omitempty" help:"How many real agents to start."`
	NodeKind     NodeKind `yaml:"nodeKind,omitempty" oneOf:"plain,host" help:"plain is the k3s image as k3d runs it. host is Debian with systemd, as k3s's installer leaves a machine. The default is plain, or host for a script or a playbook."`
	Network      `yaml:",inline"`
	Addons       []string `yaml:"addons,omitempty" oneOf:"coredns,servicelb,traefik,local-storage,metrics-server,network-policy" help:"The k3s add-ons to turn back on. Nodes pull their images. network-policy is already on, unless serverConfig sets disable-network-policy."`
	DisableDNS   bool     `yaml:"disableDNS,omitempty" help:"Run no CoreDNS."`
	ServerConfig Config   `yaml:"serverConfig,omitempty" help:"Further keys of every server's config.yaml."`
	AgentConfig  Config   `yaml:"agentConfig,omitempty" help:"Keys of every agent's config.yaml."`
	InUnit       []string `yaml:"inUnit,omitempty" help:"Keys, such as cluster-cidr, that k3s gets as arguments of its unit and not from config.yaml."`
	NodeRange    CIDRs    `yaml:"nodeRange,omitempty" help:"A private /16. The machines get their addresses from a /24 in it. The default is the first free one, starting at 172.28.0.0/16."`
}

// NodeKind is what a node's container holds.
type NodeKind string

// The kinds of node, which Cluster.NodeKind describes.
const (
	PlainNode NodeKind = "plain"
	HostNode  NodeKind = "host"
)

// PackagedAddons are those that k3s's disable key takes.
func PackagedAddons() []string {
	return []string{"coredns", "servicelb", "traefik", "local-storage", "metrics-server"}
}

// ServerCount is how many servers the cluster starts with.
func (c Cluster) ServerCount() int { return max(1, c.Servers) }

// Config holds keys of k3s's config.yaml.
type Config map[string]List

// Check is a command that probes something the standard probes do not.
type Check struct {
	Name    string   `yaml:"name" required:"true" help:"Names the check in reports."`
	Node    Target   `yaml:"node" required:"true" help:"The node or host that runs it."`
	Command []string `yaml:"command" required:"true" help:"It passes when this exits with 0 within 5s."`
	// AfterBreak is for checks of something that the break steps create.
	AfterBreak bool `yaml:"afterBreak,omitempty" help:"The check does not have to pass in the healthy stage."`
}

// Expect is what a run must see once the cluster is broken.
type Expect struct {
	Symptoms []Symptom         `yaml:"symptoms,omitempty" help:"Every symptom must appear after the break steps begin. None may appear again after a fix."`
	Cause    DetectorID        `yaml:"cause,omitempty" help:"The detector that must report the root cause, as an error. Without this, the diagnosis is shown but not judged."`
	Causes   []DetectorID      `yaml:"causes,omitempty" help:"Use this instead of cause for several independent faults. Each must be reported as a root cause."`
	Effects  []DetectorID      `yaml:"effects,omitempty" help:"Detectors whose findings must be effects of a cause. Any other root cause that is an error fails the run."`
	Tolerate []DetectorID      `yaml:"tolerate,omitempty" help:"Detectors that are allowed, but not required, to report an error besides the causes."`
	Mentions []string          `yaml:"mentions,omitempty" help:"Text that the cause's message or details must contain."`
	Findings []ExpectedFinding `yaml:"findings,omitempty" help:"Kinds of finding that the causes must report."`
}

// ExpectedFinding narrows a cause to one kind of fault. Every field that is set must match.
type ExpectedFinding struct {
	Cause     DetectorID `yaml:"cause" required:"true" help:"One of the expected causes."`
	Reason    string     `yaml:"reason,omitempty" help:"The finding's reason, such as firewall-rule."`
	Table     string     `yaml:"table,omitempty" oneOf:"raw,mangle,filter,security,nft" help:"The firewall's table that drops the packets."`
	Direction string     `yaml:"direction,omitempty" oneOf:"inbound,outbound,forwarded" help:"Which of the node's packets it drops."`
}

// AllCauses returns Cause or Causes, whichever is set.
func (e Expect) AllCauses() []DetectorID {
	if e.Cause != "" {
		return []DetectorID{e.Cause}
	}
	return e.Causes
}

// HasFault is false for a scenario whose cluster stays healthy.
func (e Expect) HasFault() bool { return len(e.Symptoms) > 0 || len(e.AllCauses()) > 0 }

// DetectorID names a detector.
type DetectorID string

// Verdict is the judgement of a fix.
type Verdict string

// The verdicts.
const (
	Fixed       Verdict = "fixed"
	Ineffective Verdict = "ineffective"
	Harmful     Verdict = "harmful"
)

// RollbackVerdict is the judgement of a rollback.
type RollbackVerdict string

// The verdicts of a rollback.
const (
	// Restored means that everything that worked before the fix works again.
	Restored    RollbackVerdict = "restored"
	NotRestored RollbackVerdict = "not-restored"
)

// Fix is a change that may remove a fault.
type Fix struct {
	Name            Name                  `yaml:"name" required:"true" help:"Names the fix in reports and folders."`
	Summary         string                `yaml:"summary,omitempty" help:"One line."`
	Verdict         Verdict               `yaml:"verdict,omitempty" oneOf:"fixed,ineffective,harmful" help:"The expected verdict. The default is fixed."`
	Unsupported     string                `yaml:"unsupported,omitempty" help:"Why upstream does not support this fix. Reports show it."`
	Modelled        string                `yaml:"modelled,omitempty" help:"How the steps differ from the real fix. The verdict shows it."`
	MakesRoom       bool                  `yaml:"makesRoom,omitempty" help:"The fix should make room for more nodes. The lab then joins a new agent even if the pod range looks full."`
	Budget          *Budget               `yaml:"budget,omitempty" help:"Limits on its cost."`
	Steps           []Step                `yaml:"steps" required:"true" help:"The steps, which run in order inside the lab."`
	Waive           []evidence.SweepCheck `yaml:"waive,omitempty" oneOf:"new-workload,pod-traffic,large-packets,udp,source-address,new-service,node-port,dns,pod-to-api,node-to-api,node-to-pod,kubelet,egress,unique-addresses,etcd-peers,node-to-service,hairpin,host-port,client-address,ports,packet-loss,network-policy,anonymous-access,state" help:"Checks that the fix breaks on purpose. Add state if it destroys objects or data on purpose. They are shown with the verdict."`
	Checks          []Check               `yaml:"checks,omitempty" help:"Custom checks, which must pass after the fix. If one passed before the fix and fails after it, the fix is harmful."`
	Durable         bool                  `yaml:"durable,omitempty" help:"Test the fix after restarts and reboots even with --durable=false."`
	Rollback        []Step                `yaml:"rollback,omitempty" help:"Steps that undo the fix. They run after any verdict, and are judged too."`
	RollbackVerdict RollbackVerdict       `yaml:"rollbackVerdict,omitempty" oneOf:"restored,not-restored" help:"The expected verdict of the rollback. The default is restored."`
	// Warning is a problem that was found when the fix was read. It is shown first with the verdict.
	Warning string `yaml:"-"`
	// InSourceWords takes the place of the Replica's, for a fix that was written in production's names.
	InSourceWords func(string) string `yaml:"-"`
}

// WaiveState is the waiver of a fix that destroys objects or data on purpose.
const WaiveState evidence.SweepCheck = "state"

// Expected is the verdict that the fix should get.
func (f *Fix) Expected() Verdict { return cmp.Or(f.Verdict, Fixed) }

// ExpectedOfRollback is the verdict that the rollback should get.
func (f *Fix) ExpectedOfRollback() RollbackVerdict { return cmp.Or(f.RollbackVerdict, Restored) }

// Budget limits a fix's cost. A fix that exceeds it fails the run.
type Budget struct {
	TimeToRecover  *time.Duration `yaml:"timeToRecover,omitempty" help:"The time from the first step until everything works."`
	TrafficGap     *time.Duration `yaml:"trafficGap,omitempty" help:"The longest gap in pod traffic."`
	APIDowntime    *time.Duration `yaml:"apiDowntime,omitempty" help:"The total time without the API."`
	PodsDisrupted  *int           `yaml:"podsDisrupted,omitempty" help:"Running pods that are lost or restarted."`
	NodesRestarted *int           `yaml:"nodesRestarted,omitempty" help:"Nodes on which k3s restarts, or that are rebooted or replaced."`
}

package scenario

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/lists"
)

const (
	// maxAgents keeps a typing mistake from filling the machine.
	maxAgents   = 20
	maxStandIns = 5000
	// A host name has at most 64 characters, and begins with the cluster's name.
	longestMachineName = 36
	shortestDeadline   = 60 * time.Second
)

var (
	namePattern    = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	keyPattern     = regexp.MustCompile(`^\w[\w-]*\+?$`)
	versionPattern = regexp.MustCompile(`^v?1\.\d+(\.\d+([+-]k3s\d+)?)?$`)
)

// RecoveryDeadline is how long a cluster has to recover after a fix's last step.
func (s *Scenario) RecoveryDeadline() time.Duration { return max(s.Deadline, shortestDeadline) }

// QuietWindow is how long no symptom may recur after a fix.
func (s *Scenario) QuietWindow() time.Duration { return max(10*time.Second, 3*s.Period) }

func (c *checker) checkScenario(s *Scenario) {
	c.checkName(".name", s.Name)
	lab := c.checkUpToFix(s)
	c.checkExpect(s, lab)
	if s.Cluster.NodeKind == PlainNode && slices.ContainsFunc(s.AllSteps(), (*Step).NeedsHost) {
		c.report(".cluster.nodeKind", "a script or a playbook needs host nodes; remove nodeKind, or set it to host")
	}
	c.checkChecks(".checks", s.Checks, lab)
	if s.Deadline != 0 && s.Deadline < shortestDeadline {
		c.report(".deadline", "the deadline must be at least 60s: a kubelet can take 15s just to retry a pod")
	}
	var names []Name
	for i := range s.Fixes {
		fix, at := &s.Fixes[i], path(".fixes").index(i)
		if slices.Contains(names, fix.Name) {
			c.report(at.field("name"), "two fixes are named %q", fix.Name)
		}
		names = append(names, fix.Name)
		c.checkFix(at, fix, maps.Clone(lab))
	}
}

func (c *checker) checkChecks(at path, checks []Check, lab labState) {
	for i, check := range checks {
		c.checkTarget(at.index(i).field("node"), check.Node, lab, anyMachine)
		c.checkCommand(at.index(i).field("command"), check.Command, lab)
	}
}

// checkUpToFix checks the cluster and the steps that come before a fix, and returns the machines that then exist.
func (c *checker) checkUpToFix(s *Scenario) labState {
	cluster := s.Cluster
	c.checkVersion(".cluster.version", cluster.Version)
	c.checkNetwork(".cluster", cluster.Network)
	c.checkConfig(".cluster.serverConfig", cluster.ServerConfig)
	c.checkConfig(".cluster.agentConfig", cluster.AgentConfig)
	c.checkNodeRange(cluster.NodeRange)
	if cluster.Agents > maxAgents {
		cluster.Agents = maxAgents
		c.report(".cluster.agents", "at most %d agents can be real; add the rest with registerNodes", maxAgents)
	}
	if !slices.Contains([]int{0, 1, 3, 5}, cluster.Servers) {
		cluster.Servers = 1
		c.report(".cluster.servers", "servers must be 1, 3 or 5: etcd needs a majority, and an even number adds no safety")
	}
	if cluster.DisableDNS && slices.Contains(cluster.Addons, "coredns") {
		c.report(".cluster.disableDNS", "disableDNS contradicts the add-on coredns")
	}
	lab := labState{}
	for _, name := range cluster.ServerNames() {
		lab[name] = serverMachine
	}
	for _, name := range cluster.AgentNames() {
		lab[name] = agentMachine
	}
	c.checkSteps(".setup", s.Setup, lab)
	for i, manifest := range s.Workloads {
		c.checkManifest(path(".workloads").index(i), manifest, lab)
	}
	c.checkSteps(".break", s.Break, lab)
	return lab
}

func (c *checker) checkExpect(s *Scenario, lab labState) {
	expect := s.Expect
	for i := range expect.Symptoms {
		c.checkSymptom(path(".expect.symptoms").index(i), &expect.Symptoms[i], lab)
	}
	c.checkDetectors(".expect.effects", expect.Effects...)
	c.checkDetectors(".expect.tolerate", expect.Tolerate...)
	c.checkDetectors(".expect.causes", expect.Causes...)
	if expect.Cause != "" {
		c.checkDetectors(".expect.cause", expect.Cause)
	}
	for i, finding := range expect.Findings {
		if !slices.Contains(expect.AllCauses(), finding.Cause) {
			c.report(path(".expect.findings").index(i).field("cause"), "%q is not an expected cause", finding.Cause)
		}
	}
	hasCause := len(expect.AllCauses()) > 0
	switch {
	case expect.Cause != "" && len(expect.Causes) > 0:
		c.report(".expect.causes", "give either cause or causes")
	case hasCause && len(expect.Symptoms) == 0:
		c.report(".expect", "a cause needs at least one symptom, or nothing shows that the cluster broke")
	case !hasCause && len(expect.Effects)+len(expect.Mentions) > 0:
		c.report(".expect", "effects and mentions need a cause")
	case s.FaultAtBoot && len(expect.Symptoms) == 0:
		c.report(".expect", "faultAtBoot needs at least one symptom")
	}
}

func (c *checker) checkDetectors(at path, ids ...DetectorID) {
	for i, id := range ids {
		if !slices.Contains(c.detectors, id) {
			c.report(at.index(i), "unknown detector %q%s", id, suggest(id, c.detectors))
		}
	}
}

func (c *checker) checkFix(at path, fix *Fix, lab labState) {
	c.checkName(at.field("name"), fix.Name)
	c.checkSteps(at.field("steps"), fix.Steps, lab)
	c.checkChecks(at.field("checks"), fix.Checks, lab)
	names := c.namesOfChecks()
	for i, check := range fix.Checks {
		if slices.Contains(names, check.Name) {
			c.report(at.field("checks").index(i).field("name"), "there is already a check named %q", check.Name)
		}
		names = append(names, check.Name)
	}
	c.checkSteps(at.field("rollback"), fix.Rollback, lab)
	if fix.RollbackVerdict != "" && len(fix.Rollback) == 0 {
		c.report(at.field("rollbackVerdict"), "rollbackVerdict needs rollback steps")
	}
	for i, check := range fix.Waive {
		isSymptom := func(symptom Symptom) bool { return symptom.SweepFails == check }
		if c.scenario != nil && slices.ContainsFunc(c.scenario.Expect.Symptoms, isSymptom) {
			c.report(at.field("waive").index(i), "%s is a symptom of the fault, so a fix cannot waive it", check)
		}
	}
}

func (c *checker) namesOfChecks() []string {
	if c.scenario == nil {
		return nil
	}
	return lists.Map(c.scenario.Checks, func(check Check) string { return check.Name })
}

func (c *checker) checkName(at path, name Name) {
	if !namePattern.MatchString(string(name)) {
		c.report(at, "the name %q must be at most 63 lower-case letters, digits and inner dashes", name)
	}
}

func (c *checker) checkVersion(at path, version Version) {
	if version != "" && !versionPattern.MatchString(string(version)) {
		c.report(at, "%q is not a version such as 1.32 or v1.32.8+k3s1", version)
	}
}

func (c *checker) checkNetwork(at path, network Network) {
	c.checkCIDRs(at.field("clusterCIDR"), network.ClusterCIDR)
	c.checkCIDRs(at.field("serviceCIDR"), network.ServiceCIDR)
	if network.NodeMask > 32 {
		c.report(at.field("nodeMask"), "an IPv4 mask is at most 32")
	}
	if network.NodeMaskIPv6 > 128 {
		c.report(at.field("nodeMaskIPv6"), "an IPv6 mask is at most 128")
	}
}

func (c *checker) checkNodeRange(text CIDRs) {
	prefix, _ := netip.ParsePrefix(string(text))
	isUsable := prefix.Addr().Is4() && prefix.Addr().IsPrivate() && prefix.Bits() == 16 && prefix == prefix.Masked()
	if text != "" && !isUsable {
		c.report(".cluster.nodeRange", "%q is not a private /16 such as 10.213.0.0/16", text)
	}
}

func (c *checker) checkCIDRs(at path, cidrs CIDRs) {
	if cidrs == "" {
		return
	}
	seenFamily := map[bool]bool{}
	for text := range strings.SplitSeq(string(cidrs), ",") {
		prefix, err := netip.ParsePrefix(text)
		switch {
		case err != nil:
			c.report(at, "%q is not a CIDR such as 10.42.0.0/16", text)
			continue
		case prefix != prefix.Masked():
			c.report(at, "%s is not the first address of its range; did you mean %q?", prefix, prefix.Masked())
		case seenFamily[prefix.Addr().Is4()]:
			c.report(at, "give at most one range of each IP family")
		}
		seenFamily[prefix.Addr().Is4()] = true
	}
}

// reservedKeys are set by the lab or by a field of the scenario. They may not be set twice, because k3s would join the values.
var reservedKeys = map[string]string{
	"cluster-cidr":    "use the field clusterCIDR",
	"service-cidr":    "use the field serviceCIDR",
	"flannel-backend": "use the field flannelBackend",
	"disable":         "use the cluster's field addons",
	"node-name":       "the lab names its nodes",
	"pause-image":     "the lab uses its own pause image",
	"token":           "the lab makes its own token",
	"server":          "nodes join the lab's own server only",
}

func (c *checker) checkConfig(at path, config Config) {
	for _, key := range slices.Sorted(maps.Keys(config)) {
		if advice, reserved := reservedKeys[strings.TrimSuffix(key, "+")]; reserved {
			c.report(at.field(key), "%s cannot be set here: %s", key, advice)
		} else if !keyPattern.MatchString(key) {
			c.report(at.field(key), "%q is not a key of config.yaml, such as node-ip or tls-san+", key)
		}
	}
}

package replicate

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
	"github.com/k3repro/k3repro/scenarios"
)

// finding gives the built-in detectors, of which only one reports anything.
func finding(id detector.ID, f detector.Finding) []detector.Detector {
	set := detectors.All()
	for i := range set {
		set[i].Detect = func(*evidence.Evidence) ([]detector.Finding, error) {
			if set[i].ID != id {
				return nil, nil
			}
			return []detector.Finding{f}, nil
		}
	}
	return set
}

// broken gives the built-in detectors, of which one reports the error that its scenario gives.
func broken(id detector.ID) []detector.Detector {
	f := detector.Finding{Severity: detector.Error}
	for _, t := range append(slices.Clone(builtIns), fullRange) {
		if t.detector == id {
			f.Reason = t.reason
		}
	}
	return finding(id, f)
}

func smallCluster(t *testing.T) *model {
	return newModel(t, scenario.Network{ClusterCIDR: "10.60.0.0/21", NodeMask: 25}).addMany("node", 13,
		evidence.Ready).addMany("gone", 3, evidence.Unreachable)
}

func TestEveryFaultIsAddedOrSaidToBeMissing(t *testing.T) {
	made := 0
	for _, d := range detectors.All() {
		for _, kind := range d.Kinds {
			set := finding(d.ID, detector.Finding{Severity: detector.Error, Reason: kind.Reason})
			s, replica := buildWith(t, poison(smallCluster(t).evidence(), "db1.hunter2.example"), set, Options{})
			name := fmt.Sprint(d.ID, "/", kind.Reason)
			assert.NotContains(t, string(replica.YAML), "hunter2", name)
			assertNoPublicAddress(t, replica)
			assert.Equal(t, replica.Warning, s.Replica.Warning, name)
			switch {
			case d.ID == headroom || name == "cidr-overlap/service-range" || name == "node-not-ready/not-reporting":
				assert.Zero(t, s.Expect, name)
			case replica.Warning == "" && d.ID != exhaustion:
				made++
				assert.Equal(t, []scenario.ExpectedFinding{{Cause: scenario.DetectorID(d.ID), Reason: string(kind.Reason)}},
					s.Expect.Findings, name)
			case !s.Expect.HasFault():
				assert.Contains(t, replica.Warning, "cannot make this "+string(d.ID), name)
			}
		}
	}
	assert.Equal(t, countFunc(builtIns, func(t builtIn) bool { return t.reason != "" }), made,
		"a built-in names a reason that no detector has")
}

func TestAnErrorDoesNotAccountForOtherFailuresOnItsNode(t *testing.T) {
	onNode := []evidence.Ref{{Kind: "Node", Name: "node-1"}}
	set := finding("pod-ip-exhaustion", detector.Finding{Severity: detector.Error, Reason: "subnet-full", Objects: onNode})
	_, replica := buildWith(t, smallCluster(t).evidence(), set, Options{})
	require.Empty(t, replica.Warning)

	unlinked := slices.IndexFunc(set, func(d detector.Detector) bool { return d.ID == "service-unreachable" })
	set[unlinked].Detect = func(*evidence.Evidence) ([]detector.Finding, error) {
		return []detector.Finding{{Severity: detector.Error, Objects: onNode}}, nil
	}
	_, replica = buildWith(t, smallCluster(t).evidence(), set, Options{})
	assert.Contains(t, replica.Warning, "service-unreachable")
}

func TestAReplicaWarnsThatLostHostPortRulesAreNotCopied(t *testing.T) {
	const hostPorts = "host-port-rules-missing"
	lost := detector.Finding{Severity: detector.Error, Reason: "no-nat-rule"}
	besideAnother := broken("pod-ip-exhaustion")
	at := slices.IndexFunc(besideAnother, func(d detector.Detector) bool { return d.ID == hostPorts })
	besideAnother[at].Detect = func(*evidence.Evidence) ([]detector.Finding, error) { return []detector.Finding{lost}, nil }

	for copied, set := range map[scenario.DetectorID][]detector.Detector{"": finding(hostPorts, lost), "pod-ip-exhaustion": besideAnother} {
		s, replica := buildWith(t, smallCluster(t).evidence(), set, Options{})
		assert.Equal(t, copied, s.Expect.Cause)
		assert.Contains(t, replica.Warning, "the lab cannot make this "+hostPorts+" fault")
		assert.Contains(t, fmt.Sprint(s.Replica.Differences), hostPorts+" error is not added to the replica")
	}
}

func TestAWarningIsNeverPassedOverInSilence(t *testing.T) {
	set := finding(vxlanBlocked, detector.Finding{Severity: detector.Warning, Reason: "drop-logged"})
	s, replica := buildWith(t, smallCluster(t).evidence(), set, Options{})
	assert.False(t, s.Expect.HasFault())
	assert.Contains(t, replica.Warning, "only a warning, and is not made")

	s, replica = buildWith(t, &evidence.Evidence{}, set, Options{})
	assert.True(t, s.Expect.HasFault())
	assert.Contains(t, replica.Warning, "only a warning. The replica assumes")
}

func TestTheNumberOfServersIsCopied(t *testing.T) {
	for has, want := range map[int]int{1: 1, 2: 1, 3: 3, 4: 3, 7: 5} {
		source := incident(t, 0)
		for i := range has {
			source.nodes[i].Server = true
		}
		s, _ := build(t, source.evidence(), Options{})
		assert.Equal(t, []int{has, want}, []int{s.Replica.Servers, s.Cluster.ServerCount()})
		assert.Equal(t, source.tally(), play(t, s).tally())
	}
}

func TestTheRebuildThatIsAdvisedIsRehearsed(t *testing.T) {
	for _, source := range []*model{incident(t, 0), newModel(t,
		scenario.Network{ClusterCIDR: "10.44.0.0/23", NodeMask: 25}).addMany("node", 6, evidence.Ready)} {
		s, _ := build(t, source.evidence(), Options{})
		rehearsed := s.Fixes[len(s.Fixes)-1].Steps[0].Rebuild
		diagnosis, err := detector.Diagnose(source.evidence(), detectors.All())
		require.NoError(t, err)
		assert.Contains(t, fmt.Sprint(diagnosis.Findings[0].Fixes), "cluster-cidr "+string(rehearsed.ClusterCIDR))
		assert.Equal(t, 24, rehearsed.NodeMask)
	}
}

func TestWritingABuiltInScenarioChangesNoStep(t *testing.T) {
	for _, name := range []string{"agent-churn", "cloned-node", "flannel-out-of-subnets", "pod-ip-exhaustion"} {
		data, err := scenarios.Files.ReadFile(name + ".yaml")
		require.NoError(t, err)
		want, err := scenario.Parse(name, data, (&builder{detectors: detectors.All()}).detectorIDs())
		require.NoError(t, err)
		got, _ := buildWith(t, &evidence.Evidence{}, broken(detector.ID(want.Expect.Cause)), Options{})
		got.Name, got.Replica, got.Expect.Findings = want.Name, nil, nil
		assert.EqualExportedValues(t, want, got, name)
	}
}

func TestOtherFaultsKeepTheSourcesRangesAndNodes(t *testing.T) {
	for _, id := range []detector.ID{"missing-subnet-env", "pod-ip-exhaustion", "stale-node-address", "version-skew", "agent-churn"} {
		source := smallCluster(t)
		s, replica := buildWith(t, source.evidence(), broken(id), Options{})
		assert.Equal(t, source.tally(), play(t, s).tally(), id)
		assert.Equal(t, scenario.CIDRs("10.60.0.0/21"), s.Cluster.ClusterCIDR)
		assert.NotContains(t, string(replica.YAML), "10.42.", id)
		if id == "pod-ip-exhaustion" {
			assert.Contains(t, s.Expect.Mentions, "125")
		}
		_, err := Build(source.evidence(), broken(id), Options{Nodes: 100})
		assert.ErrorIs(t, err, errCannotGrow)
	}
}

func TestSkewUsesTheSourcesVersionsWhereTheyShowIt(t *testing.T) {
	ev := smallCluster(t).evidence()
	ev.Nodes[0].KubeletVersion = "v1.29.4+k3s1"
	s, _ := buildWith(t, ev, broken("version-skew"), Options{})
	assert.Equal(t, []scenario.Version{"v1.29.4+k3s1", "v1.32.8+k3s1", "v1.29.4+k3s1"},
		[]scenario.Version{s.Cluster.Version, s.Break[0].AddAgent.Version, s.Fixes[0].Steps[0].ReplaceNode.Version})

	ev.Nodes[0].KubeletVersion = "v1.31.1+k3s1"
	s, _ = buildWith(t, ev, broken("version-skew"), Options{})
	assert.Equal(t, scenario.Version("1.30"), s.Cluster.Version)
	assert.Contains(t, fmt.Sprint(s.Replica.Differences), "versions are the built-in scenario's")

	s, _ = buildWith(t, ev, finding("version-skew", detector.Finding{Severity: detector.Error, Reason: "csinode-missing"}), Options{})
	assert.True(t, s.FaultAtBoot)
}

func TestAPastedLogStartsFromTheMatchingScenario(t *testing.T) {
	set := finding(unassigned, detector.Finding{Severity: detector.Error, PossibleCauses: []detector.PossibleCause{{Detector: exhaustion}}})
	ev := &evidence.Evidence{Versions: []evidence.Version{{Component: evidence.K3s, Version: "v1.32.8+k3s1"}}}
	s, replica := buildWith(t, ev, set, Options{})
	assert.Equal(t, scenario.CIDRs("10.42.0.0/22"), s.Cluster.ClusterCIDR)
	assert.Equal(t, scenario.Version("v1.32.8+k3s1"), s.Cluster.Version)
	assert.Contains(t, s.Replica.Differences[0], "does not prove")
	assert.Contains(t, fmt.Sprint(replica.Assumed), "built-in scenario's")

	s, _ = buildWith(t, ev, set, Options{Nodes: 270})
	assert.Equal(t, []string{"256", "14 of 270"}, s.Expect.Mentions)

	ev.Settings = []evidence.Setting{{Origin: evidence.FromUser, ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.50.0.0/20")}}}
	s, _ = buildWith(t, ev, set, Options{})
	assert.Equal(t, map[string]int{"true true": 16, "true false": 1}, play(t, s).tally())
}

func TestSettingsOfFlannelAndKubeProxyDoNotRuleOutK3s(t *testing.T) {
	ev := &evidence.Evidence{Settings: []evidence.Setting{
		{Origin: evidence.FromFlannel, ClusterCIDRs: []netip.Prefix{k3s.PodRange()}},
		{Origin: evidence.FromKubeProxy, ClusterCIDRs: []netip.Prefix{k3s.PodRange()}},
	}}
	s, _ := buildWith(t, ev, broken(exhaustion), Options{})
	assert.NotContains(t, fmt.Sprint(s.Replica.Differences), "not k3s")
	assert.Equal(t, []string{"widen-to-15 ineffective", "widen-to-14 fixed", "rebuild-larger fixed"}, verdicts(s))
}

func TestAllocationOff(t *testing.T) {
	ev := smallCluster(t).evidence()
	ev.Settings[0].AllocatesNodeCIDRs = new(false)
	for i := range ev.Nodes {
		ev.Nodes[i].PodCIDRs = nil
	}
	s, _ := build(t, ev, Options{})
	assert.Equal(t, scenario.DetectorID(unassigned), s.Expect.Cause)
	assert.Equal(t, []string{"turn-allocation-on fixed"}, verdicts(s))
}

func TestFlagsThatMatterAreCopiedAndTheRestListed(t *testing.T) {
	ev := smallCluster(t).evidence()
	ev.Nodes[0].K3sArgs = strings.Fields("server --cluster-cidr 10.60.0.0/21 --egress-selector-mode pod " +
		"--tls-san a --disable traefik,servicelb")
	ev.Nodes[1].K3sArgs = strings.Fields("agent --kubelet-arg max-pods=100 --kubelet-arg v=2 " +
		"--kube-proxy-arg proxy-mode=ipvs --flannel-iface eth1")
	s, replica := build(t, ev, Options{})
	assert.Equal(t, scenario.Config{"egress-selector-mode": {"pod"}}, s.Cluster.ServerConfig)
	assert.Equal(t, scenario.Config{"kubelet-arg": {"max-pods=100"}, "kube-proxy-arg": {"proxy-mode=ipvs"}}, s.Cluster.AgentConfig)
	assert.Equal(t, []string{"The source sets flags that affect pod traffic and are not copied: flannel-iface."}, s.Replica.Differences)
	assert.Contains(t, string(replica.YAML), "These k3s flags: kubelet-arg=v, tls-san.")
	assert.Contains(t, string(replica.YAML), "turns on: coredns, local-storage, metrics-server.")
}

func TestAReplicaHasAPolicyControllerOnlyIfItsSourceHas(t *testing.T) {
	for has, chains := range map[bool][]evidence.Chain{
		true: {{Name: "KUBE-FORWARD"}, {Name: "KUBE-ROUTER-FORWARD"}}, false: {{Name: "KUBE-FORWARD"}},
	} {
		ev := smallCluster(t).evidence()
		ev.Hosts = []evidence.Host{{Node: ev.Nodes[0].Name, Firewall: &evidence.Firewall{Chains: chains}}}
		s, _ := build(t, ev, Options{})
		assert.Equal(t, has, s.Cluster.ServerConfig["disable-network-policy"] == nil)
	}
}

func TestASourceThatIsNotK3sIsAcceptedAndSaidToBe(t *testing.T) {
	ev := smallCluster(t).evidence()
	ev.Settings[0].Origin, ev.Settings[0].FlannelBackend = evidence.FromKubeadm, ""
	for i := range ev.Nodes {
		ev.Nodes[i].KubeletVersion, ev.Nodes[i].OtherCNI = "v1.30.3-eks-a737599", "calico"
	}
	s, _ := build(t, ev, Options{})
	assert.Equal(t, scenario.Version("v1.30.3"), s.Cluster.Version)
	require.Len(t, s.Replica.Differences, 2)
	assert.Contains(t, s.Replica.Differences[0], "not k3s")
	assert.Contains(t, s.Replica.Differences[1], "not flannel")
}

func TestSourcesThatCannotBeCopied(t *testing.T) {
	withRanges := func(network scenario.Network) *evidence.Evidence { return newModel(t, network).evidence() }
	for want, ev := range map[string]*evidence.Evidence{
		"no fault, nodes or ranges": {},
		"does not fit":              withRanges(scenario.Network{ClusterCIDR: "10.42.0.0/25"}),
		"leaves no subnet":          withRanges(scenario.Network{ClusterCIDR: "10.43.0.0/16"}),
	} {
		_, err := Build(ev, detectors.All(), Options{})
		assert.ErrorContains(t, err, want)
	}
	_, err := Build(withRanges(scenario.Network{ClusterCIDR: "10.0.0.0/8"}), broken(exhaustion), Options{})
	assert.ErrorContains(t, err, "would take 65278 nodes")
}

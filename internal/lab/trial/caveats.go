package trial

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// caveats lists how the lab's cluster differs from production.
func (t *trial) caveats() []string {
	s := t.Plan.Scenario
	var caveats []string
	if s.Replica != nil {
		if s.Replica.Warning != "" {
			caveats = append(caveats, s.Replica.Warning)
		}
		if s.Replica.Servers > 1 && s.Cluster.ServerCount() == 1 {
			caveats = append(caveats, fmt.Sprintf("Production has %d servers and this replica has one, so a rolling change across servers "+
				"was not rehearsed. k3s compares the ranges only when a server joins. It gives no error if restarted servers differ.",
				s.Replica.Servers))
		}
		caveats = append(caveats, s.Replica.Differences...)
	}
	wanted := strings.TrimPrefix(string(s.Cluster.Version), "v")
	ran := strings.TrimPrefix(t.Result.Scenario.KubernetesVersion, "v")
	if wanted != "" && ran != "" && wanted != images.Minor(ran) && !strings.HasPrefix(ran+"+", strings.ReplaceAll(wanted, "-", "+")+"+") {
		caveats = append(caveats, fmt.Sprintf("The scenario asks for Kubernetes %s, but the lab ran %s.", wanted, ran))
	}
	if t.Cluster.Images.Offline() {
		caveats = append(caveats, "The nodes ran the offline image: upstream Kubernetes and flannel, not k3s.")
		isMissing := func(addon string) bool { return addon != "coredns" && addon != "network-policy" }
		if missing := lists.Filter(s.Cluster.Addons, isMissing); len(missing) > 0 {
			caveats = append(caveats, "The offline image lacks these add-ons, so they did not run: "+strings.Join(missing, ", ")+".")
		}
	}
	if count := len(t.cluster.LiveStandIns()); count > 0 {
		caveats = append(caveats, fmt.Sprintf(
			"%d live nodes were Node objects with no kubelet. Traffic and costs were measured on the real nodes only.", count))
	}
	return append(caveats, t.cluster.Modelled()...)
}

// fixCaveats lists the caveats that apply only to this fix.
func (t *trial) fixCaveats() (caveats []string) {
	s, fix := t.Plan.Scenario, t.Plan.Fix
	if fix == nil {
		return nil
	}
	rebuilds := func(step scenario.Step) bool { return step.Rebuild != nil }
	leavesState := func(step scenario.Step) bool {
		return step.Exec != nil || step.Kubectl != nil || step.Apply != "" || step.NeedsHost()
	}
	if slices.ContainsFunc(fix.Steps, rebuilds) && slices.ContainsFunc(slices.Concat(s.Setup, s.Break), leavesState) {
		caveats = append(caveats, "The rebuild did not repeat the scenario's scripts and kubectl steps. "+
			"If your provisioning brings the cause back, this verdict does not show it.")
	}
	upgrades := func(step scenario.Step) bool { return step.Upgrade != nil }
	if t.changedVersion || slices.ContainsFunc(fix.Steps, upgrades) {
		unseen := "A release of k3s also upgrades its add-ons, such as Traefik from 2 to 3 in 1.32. " +
			"Add-ons that the scenario does not list were disabled."
		if t.Cluster.Images.Offline() {
			unseen = "The upgrade changed only Kubernetes. A release of k3s also brings its own containerd, etcd, flannel and add-ons."
		}
		caveats = append(caveats, unseen)
	}
	return caveats
}

// versionsDiffer reports whether a node that is in both has changed its version.
func versionsDiffer(before, after *evidence.Evidence) bool {
	if before == nil || after == nil {
		return false
	}
	versions := map[string]string{}
	for i := range before.Nodes {
		versions[before.Nodes[i].Name] = before.Nodes[i].KubeletVersion
	}
	return slices.ContainsFunc(after.Nodes, func(node evidence.Node) bool {
		return versions[node.Name] != "" && versions[node.Name] != node.KubeletVersion
	})
}

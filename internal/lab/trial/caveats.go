package trial

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// caveats are the ways in which this cluster is not the one that a fix is meant for.
func (t *trial) caveats() []string {
	s := t.Plan.Scenario
	var caveats []string
	if s.Replica != nil {
		if s.Replica.Warning != "" {
			caveats = append(caveats, s.Replica.Warning)
		}
		if s.Replica.Servers > 1 && s.Cluster.ServerCount() == 1 {
			caveats = append(caveats, fmt.Sprintf("Production has %d servers and this replica has one, so a rolling change across servers was not "+
				"rehearsed. k3s compares ranges only when a server joins, so servers that you restart can differ in silence.", s.Replica.Servers))
		}
		caveats = append(caveats, s.Replica.Differences...)
	}
	wanted, ran := strings.TrimPrefix(string(s.Cluster.Version), "v"), strings.TrimPrefix(t.Result.Scenario.KubernetesVersion, "v")
	if wanted != "" && ran != "" && wanted != images.Minor(ran) && !strings.HasPrefix(ran+"+", strings.ReplaceAll(wanted, "-", "+")+"+") {
		caveats = append(caveats, fmt.Sprintf("The scenario asks for Kubernetes %s, and %s ran.", wanted, ran))
	}
	if t.Cluster.Images.Offline() {
		caveats = append(caveats, "The nodes ran the offline image: upstream Kubernetes and flannel, not k3s.")
		if missing := slices.DeleteFunc(slices.Clone(s.Cluster.Addons), func(name string) bool { return name == "coredns" || name == "network-policy" }); len(missing) > 0 {
			caveats = append(caveats, "The offline image lacks these add-ons, so they did not run: "+strings.Join(missing, ", ")+".")
		}
	}
	if count := len(t.cluster.LiveStandIns()); count > 0 {
		caveats = append(caveats, fmt.Sprintf("%d live nodes were Node objects with no kubelet; traffic and costs are the real nodes' only.", count))
	}
	return append(caveats, t.cluster.Modelled()...)
}

// fixCaveats are those of this fix alone.
func (t *trial) fixCaveats() (caveats []string) {
	s := t.Plan.Scenario
	rebuilds := func(step scenario.Step) bool { return step.Rebuild != nil }
	leavesState := func(step scenario.Step) bool { return step.Exec != nil || step.Kubectl != nil || step.Apply != "" }
	if t.Plan.Fix != nil && slices.ContainsFunc(t.Plan.Fix.Steps, rebuilds) && slices.ContainsFunc(slices.Concat(s.Setup, s.Break), leavesState) {
		caveats = append(caveats, "The rebuild did not repeat the scenario's scripts and kubectl steps. A cause that your provisioning would bring back is not covered.")
	}
	upgrades := func(step scenario.Step) bool { return step.Upgrade != nil }
	if t.Plan.Fix != nil && slices.ContainsFunc(t.Plan.Fix.Steps, upgrades) {
		unseen := "A release of k3s also upgrades its add-ons, such as Traefik from 2 to 3 in 1.32. Those that the scenario does not list were off."
		if t.Cluster.Images.Offline() {
			unseen = "The upgrade changed only Kubernetes. A release of k3s also brings its own containerd, etcd, flannel and add-ons."
		}
		caveats = append(caveats, unseen)
	}
	return caveats
}

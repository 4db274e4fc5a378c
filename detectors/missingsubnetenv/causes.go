package missingsubnetenv

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// obstacle is something that keeps flannel from starting and has no detector of its own.
type obstacle struct {
	sign     evidence.Sign
	cause    string
	fix      string
	commands []string
}

var obstacles = []obstacle{
	{
		sign:  facts.NodeListRefused,
		cause: "The agent is refused the list of nodes, which its flannel needs. Servers from 1.32 on refuse it to older k3s agents.",
		fix:   "Upgrade the agent to the server's version.", commands: []string{"k3s --version"},
	},
	{
		sign:  evidence.Sign{ID: "br-netfilter-missing", Phrases: []string{"Failed to check br_netfilter"}},
		cause: "flannel exits because the br_netfilter module is not loaded.",
		fix:   "Load the module, now and at boot.",
		commands: []string{
			"sudo modprobe br_netfilter", "echo br_netfilter | sudo tee /etc/modules-load.d/br_netfilter.conf",
		},
	},
	{
		sign: evidence.Sign{ID: "vxlan-unsupported", Phrases: []string{
			"registering network: operation not supported", "flannel exited: operation not supported", "flannel network: operation not supported",
		}},
		cause: "flannel exits because the kernel cannot make its device, most often for want of the vxlan module.",
		fix:   "Install the package with the kernel's extra modules, and load vxlan.", commands: []string{"sudo modprobe vxlan"},
	},
	{
		sign:  evidence.Sign{ID: "flannel-api-failed", Phrases: []string{"Failed to create SubnetManager"}},
		cause: "flannel exits because it cannot read from the API server.",
		fix:   "Mend what flannel's message names: its way to the API server, which kube-proxy provides, or its RBAC role.",
	},
}

func obstacleSigns() []evidence.Sign {
	var signs []evidence.Sign
	for _, o := range obstacles {
		signs = append(signs, o.sign)
	}
	return signs
}

// explain adds the cause if the evidence shows one, and ranks the causes if not.
func explain(ev *evidence.Evidence, f *detector.Finding, nodes []string, s standing) {
	timeline := clue.NewTimeline(ev, clue.Find(ev, facts.FlannelUp))
	for _, o := range obstacles {
		clues, _ := clue.Split(clue.Find(ev, o.sign), func(c clue.Clue) bool {
			_, affected := slices.BinarySearch(nodes, c.Node)
			return (affected || c.Node == "" || len(nodes) == 0) && !timeline.Over(c)
		})
		if len(clues) == 0 {
			continue
		}
		fix := detector.Fix{Summary: o.fix}
		for _, command := range o.commands {
			fix.Commands = append(fix.Commands, say.On(command, nodes...))
		}
		f.Details = append(f.Details, o.cause)
		f.Evidence = slices.Insert(f.Evidence, min(1, len(f.Evidence)), clues[0].Quote)
		f.Fixes = append(f.Fixes, fix)
		return
	}

	if facts.Complete(ev, evidence.PodList) && !facts.IsK3s(ev) && !slices.ContainsFunc(ev.Pods, facts.IsFlannelPod) {
		f.Details = append(f.Details, "The cluster has no flannel pod, so flannel's CNI file is probably a leftover.")
		f.Fixes = append(f.Fixes, detector.Fix{
			Summary:  "Install flannel, or, if another plugin is meant to run, move flannel's CNI file away.",
			Commands: []string{say.On("sudo mv /etc/cni/net.d/10-flannel.conflist /root/", nodes...)},
		})
		return
	}

	log := say.On("sudo journalctl -b -u k3s -u k3s-agent | grep -i flannel", nodes...)
	if !facts.IsK3s(ev) {
		log = "kubectl -n kube-flannel logs -l app=flannel --prefix --tail=20"
	}
	lost := detector.PossibleCause{Summary: "The file was removed. flannel writes it only as it starts, and its log then says that it did.", Command: log}
	stopped := detector.PossibleCause{Summary: "flannel has stopped before writing the file. Its log says why.", Command: log}
	if s == withPodCIDR {
		f.PossibleCauses = []detector.PossibleCause{lost, stopped}
	} else {
		f.PossibleCauses = []detector.PossibleCause{
			{Detector: "podcidr-unassigned", Summary: "The node has no podCIDR, because the range is used up or allocation is off.", Command: podcidr.ListCommand},
			stopped, lost,
			{Summary: "flannel is not installed, and its CNI file is a leftover.", Command: say.On("ls /etc/cni/net.d", nodes...)},
		}
	}
	restart := detector.Fix{
		Summary:  fmt.Sprintf("Restart flannel on %s, which writes the file again. Running pods are not disturbed.", say.Nodes(nodes...)),
		Commands: append(facts.RestartFlannel(ev, nodes...), say.On("cat /run/flannel/subnet.env", nodes...)),
		Caution:  "Do not write the file by hand: with another subnet in it, the node's running pods lose their traffic.",
	}
	if s != withPodCIDR {
		restart.Summary = "If the node has a podCIDR, restart flannel there, which writes the file again. Without one, a restart does nothing."
	}
	if facts.IsK3s(ev) {
		restart.TestedBy = "missing-subnet-env/restart-agent"
	}
	f.Fixes = append(f.Fixes, restart)
}

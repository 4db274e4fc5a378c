package nodes

import (
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var diskPressure = rule.Detector{
	ID:      "disk-pressure",
	Summary: "A node is short of disk, so its pods are evicted or cannot start.",
	Effects: []detector.ID{"sandbox-image-pull"},
	From:    need.NodeLogOrEvents,
	Rules:   []rule.Rule{evicting, diskFull, nothingToCollect},
}

const pressureTaint = "node.kubernetes.io/disk-pressure"

var freeSpace = []rule.Fix{{
	Summary: "Find what fills the disk, and free or add space or inodes. The kubelet's limits are percentages of the whole file system, " +
		"so a large disk reaches them with gigabytes free.",
	Commands: []rule.Command{
		rule.OnNodes("df -h /var/lib/kubelet {{distro.DataDir}}; df -i /var/lib/kubelet"),
		rule.OnNodes("sudo du -xh -d 3 /var | sort -h | tail -n 20"),
		rule.OnNodes("sudo {{distro.Crictl}} rmi --prune"),
	},
	Caution: "Pruned images must be pulled or imported again. Delete nothing by hand under containerd's or the kubelet's folders.",
}}

var relieved = evidence.Sign{ID: "disk-pressure-over", Phrases: []string{"HasNoDiskPressure"}}

var evicting = rule.Rule{
	Reason: "evicting",
	Signs: []evidence.Sign{{
		ID: "disk-pressure",
		Phrases: []string{
			"HasDiskPressure", "kubelet has disk pressure", "[DiskPressure]", "taint {" + pressureTaint, "had disk pressure",
			"low on resource: ephemeral-storage", "low on resource: inodes", "low on resource: nodefs", "low on resource: imagefs",
			"ttempting to reclaim ephemeral-storage", "ttempting to reclaim inodes", "ttempting to reclaim nodefs",
			`to reclaim" resourceName="ephemeral-storage`, `to reclaim" resourceName="inodes`,
		},
	}},
	Observed: taintedNodes,
	Now:      stillTainted,
	Passed:   []rule.Ending{rule.AnsweredBy(relieved, relieves), rule.AnsweredBy(scheduled, findsRoom), logs.StoppedFor(backOff)},
	Severity: detector.Error,
	Says:     "the kubelet on {{nodes}} is short of disk, so it evicts pods and takes no new ones.",
	Said:     "{{nodes}} was short of disk",
	Details:  []string{"The taint is removed automatically, five minutes after there is enough space again."},
	Fixes:    freeSpace,
}

func hasPressure(node evidence.Node) bool {
	return slices.ContainsFunc(node.Taints, func(taint string) bool { return strings.HasPrefix(taint, pressureTaint) })
}

func taintedNodes(f *rule.Facts) message.List {
	var tainted message.List
	for _, node := range f.Nodes {
		// A dead node keeps whatever taints it had.
		if hasPressure(node) && node.Readiness != evidence.Unreachable {
			tainted = append(tainted, message.Observation(node.Name,
				say.Quote(node.Source, "%s has the taint %s", node.Name, pressureTaint)))
		}
	}
	return tainted
}

var anyPressure = rule.Once(func(f *rule.Facts) bool { return slices.ContainsFunc(f.Nodes, hasPressure) })

func stillTainted(f *rule.Facts, msg message.Message) rule.State {
	// A table of nodes shows no taints, and a paste may have lost them.
	if !f.HasAll(evidence.NodeList) {
		return rule.Unknown
	}
	if node := f.Node(msg.Node); node != nil {
		return rule.HoldsIf(hasPressure(*node))
	}
	return rule.HoldsIf(anyPressure(f))
}

func findsRoom(placed, msg message.Message) bool {
	return msg.Event != nil && msg.Event.Reason == "FailedScheduling" && schedules(placed, msg)
}

func relieves(relief, msg message.Message) bool {
	if relief.Origin() != msg.Origin() {
		return false
	}
	if relief.Event != nil && msg.Event != nil && relief.Event.LastAge != nil && msg.Event.LastAge != nil {
		return *relief.Event.LastAge < *msg.Event.LastAge
	}
	return relief.Follows(msg)
}

var diskFull = rule.Rule{
	Reason: "disk-full",
	Signs: []evidence.Sign{{
		ID:      "disk-full",
		Phrases: []string{"no space left on device", "database or disk is full"},
		Details: rule.Details(
			`(?P<path>/var/lib/(?:rancher|kubelet|containerd|docker|etcd|cni)|/var/log/pods|/run/(?:k3s|containerd)|disk is full|`+
				`extract layer|register layer)`,
			// The kernel has this one error for many limits, and a pod's volume is not the node's disk.
			`(?P<other>inotify|cgroup|keyring|session key|/volumes/|/globalmount)`,
		),
	}},
	Require:  []string{"path"},
	Unless:   []string{"other"},
	Passed:   []rule.Ending{rule.RanOn(backOff, facts.Started), logs.StoppedFor(backOff)},
	Fallback: true,
	Severity: detector.Error,
	Says:     "a disk of {{nodes}} is full.",
	Said:     "a disk of {{nodes}} was full",
	Fixes:    freeSpace,
}

var nothingToCollect = rule.Rule{
	Reason: "images-kept",
	Signs: []evidence.Sign{{ID: "image-collection-failed", Phrases: []string{
		"ailed to garbage collect required amount of images", "Insufficient free disk space on the node's image filesystem",
	}}},
	Passed:   []rule.Ending{logs.StoppedFor(2 * backOff)},
	Fallback: true,
	Severity: detector.Warning,
	Says: "the image disk of {{nodes}} is nearly full, and deleting unused images does not free enough. " +
		"The kubelet will soon evict pods.",
	Said:  "the image disk of {{nodes}} was nearly full",
	Fixes: freeSpace,
}

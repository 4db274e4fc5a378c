package nodes

import (
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var deniedByHost = rule.Detector{
	ID:      "access-denied-by-host",
	Summary: "SELinux or AppArmor denies something to the cluster's programs or to a pod.",
	From:    need.NodeLog,
	Rules:   []rule.Rule{seLinuxDenies, appArmorDenies, signalDenied},
}

// clusterPrograms are names as the kernel logs them, which cuts them at 15 letters.
const clusterPrograms = `k3s[\w-]*|rke2[\w-]*|kube[\w-]*|containerd[\w-]*|runc\S*|etcd|flannel\w*|coredns|calico[\w-]*`

var seLinuxDenies = rule.Rule{
	Reason: "selinux",
	Signs: []evidence.Sign{{
		ID: "selinux-denied", Phrases: []string{"SELinux is preventing ", "avc: denied"},
		Details: rule.Details(
			// A program that systemd cannot execute has its name in parentheses.
			`(?:preventing (?:\S*/)?|comm="?)\(?(?P<program>`+clusterPrograms+`)[") ]`,
			`from (?P<access>\w+) access`, `denied \{ (?P<access>[\w ]+) \}`,
			`scontext=\w+:\w+:(?P<domain>container_t|container_runtime_t|rke2_\w+|k3s_\w+):`, `(?P<permissive>permissive=1)`,
		),
	}},
	Unless:   []string{"permissive"},
	When:     rule.HasAny("program", "domain"),
	Passed:   []rule.Ending{rule.SilentFor(backOff)},
	Severity: detector.Warning,
	Says:     `SELinux on {{nodes}} denies {{or .program "a container"}} {{with .access}}the right to {{.}}{{else}}access{{end}}.`,
	Said:     "SELinux on {{nodes}} denied something to the cluster",
	Fixes: []rule.Fix{{
		Summary: "Install the policy packages, container-selinux and k3s-selinux or rke2-selinux. " +
			"Set `selinux: true`, and restore the labels. " +
			"The policy covers only the default data-dir.",
		Commands: []rule.Command{
			rule.OnHosts("rpm -qa '*-selinux'"), rule.OnHosts("sudo restorecon -R {{distro.DataDir}}"),
			rule.OnHosts("sudo ausearch -m avc -ts recent"),
		},
		Caution: "If only one pod is denied, label its volume or give it seLinuxOptions. Do not turn SELinux off for that.",
	}},
}

var appArmorDenies = rule.Rule{
	Reason: "apparmor",
	Signs: []evidence.Sign{{
		ID: "apparmor-denied", Phrases: []string{`apparmor="DENIED"`},
		Details: rule.Details(`operation="(?P<operation>\w+)"`, `profile="(?P<profile>cri-containerd\.apparmor\.d|runc|k3s\S*?|rke2\S*?)"`),
	}},
	Require: []string{"profile", "operation"},
	// Any pod that lists the host's processes is denied ptrace, and comes to no harm.
	When:     func(_ *rule.Facts, msg message.Message) bool { return msg.Fields["operation"] != "ptrace" },
	Passed:   []rule.Ending{rule.SilentFor(backOff)},
	Severity: detector.Warning,
	Says:     "AppArmor's profile {{.profile}} on {{nodes}} denies the operation {{.operation}}.",
	Said:     "AppArmor on {{nodes}} denied something to a container",
	Fixes: []rule.Fix{{
		Summary: "If a signal is denied, pods cannot be stopped: upgrade the runtime, which has a newer profile, and reboot. " +
			"For anything else, give that one pod a profile that allows it, with securityContext.appArmorProfile.",
		Commands: []rule.Command{rule.OnHosts(`sudo journalctl -k -b | grep 'apparmor="DENIED"'`)},
	}},
}

// signalDenied is how AppArmor's denial shows in the kubelet's log and in Events.
var signalDenied = rule.Rule{
	Reason:   "signal-denied",
	Signs:    []evidence.Sign{{ID: "container-signal-denied", Phrases: []string{"unable to signal init: permission denied"}}},
	Passed:   []rule.Ending{rule.SilentFor(backOff)},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "runc on {{nodes}} is not allowed to stop containers, so pods stay Terminating. The usual cause is an old AppArmor profile.",
	Said:     "runc on {{nodes}} was not allowed to stop containers",
	Fixes:    appArmorDenies.Fixes,
}

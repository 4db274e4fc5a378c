package nodes

import (
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var kernelFeatureMissing = rule.Detector{
	ID:      "kernel-feature-missing",
	Summary: "A module, a cgroup controller, a snapshotter or a sysctl is missing or denied.",
	Effects: []detector.ID{"missing-subnet-env", "service-unreachable", "pod-traffic-failing", "dns-failing"},
	From:    need.NodeLog,
	Rules: []rule.Rule{
		noController, unusableCgroups, noSnapshotter, noModule, noExtension, accessDenied, wrongSysctl, noInotify, notBuilt,
	},
}

var (
	controllerTable = evidence.Sign{ID: "cgroup-table", Phrases: []string{"#subsys_name"}}
	controllerRow   = evidence.Sign{
		ID:      "cgroup-row",
		Phrases: []string{"memory 0 "},
		Details: rule.Details(`(?:^| )(?P<controller>memory) 0 \d+ (?P<enabled>[01])(?:$| )`),
	}
)

// k3s checks cgroups before it starts the kubelet, so a registration ends that failure.
// A kubelet's own check can fail after it registers.
var pastOwnCheck = rule.EndsWhen(func(f *rule.Facts, msg message.Message) bool {
	return msg.Has("beforeKubelet") && f.Timeline(facts.NodeUp).Recovered(msg)
}, facts.NodeUp)

var noController = rule.Rule{
	Reason: "cgroup-controller",
	Signs: []evidence.Sign{controllerRow, {
		ID: "cgroup-controller-missing",
		Phrases: []string{
			"ailed to find memory cgroup", "ailed to find cpuset cgroup", "ailed to find cpu cgroup", "pids cgroup controller not found",
			"Following Cgroup subsystem not mounted", "subsystem mount for required subsystem", "has some missing controllers",
			"missing required cgroups", "missing cgroups: memory", "CGROUPS_MEMORY: missing", "controllers status: bad",
			"delegated cgroup v2 controllers are required", "mountpoint for cpu not found", "mountpoint for memory not found",
			"kubepods.slice/cpu.weight: no such file",
		},
		Details: rule.Details(
			`(?P<beforeKubelet>ailed to find \w+ cgroup)`, `slice/(?P<controller>cpu)\.weight`,
			`(?:to find|mountpoint for) (?P<controller>memory|cpuset|cpu) `,
			`(?:not mounted: \[|required subsystem: |missing controllers: |cgroups: )(?P<controller>[a-z_]+)`,
		),
	}},
	Context: []evidence.Sign{controllerTable},
	When: func(f *rule.Facts, msg message.Message) bool {
		isDisabledInTable := msg.Fields["enabled"] == "0" && logs.Beside(f, msg, controllerTable)
		return msg.Sign != controllerRow.ID || isDisabledInTable
	},
	Passed:   append([]rule.Ending{pastOwnCheck}, startsNow...),
	Severity: detector.Error,
	Says:     `{{nodes}} lacks {{if .controller}}the {{.controller}}{{else}}a{{end}} cgroup controller, so the kubelet cannot start.`,
	Said:     "{{nodes}} lacked a cgroup controller",
	Fixes: []rule.Fix{{
		Summary: "Add cgroup_enable=cpuset cgroup_enable=memory cgroup_memory=1 to the kernel's command line, and reboot. " +
			"On a Raspberry Pi that is the one line of /boot/firmware/cmdline.txt, or of /boot/cmdline.txt on older systems.",
		Commands: []rule.Command{rule.OnHosts("cat /proc/cmdline /proc/cgroups /sys/fs/cgroup/cgroup.controllers")},
		Caution:  "If /proc/cmdline has those words already, update the firmware and the kernel.",
	}, {
		Summary: "In a container, or without root, make the host delegate the controllers: Delegate=cpu cpuset io memory pids in its unit.",
	}},
}

var unusableCgroups = rule.Rule{
	Reason: "cgroup-version",
	Signs: []evidence.Sign{{ID: "cgroups-unusable", Phrases: []string{
		"cannot enter cgroupv2", "unhandled cgroup mode", "configured to not run on a host using cgroup v1",
		"cgroup mountpoint does not exist", "failed to evacuate root cgroup",
	}}},
	Passed:   startsNow,
	Severity: detector.Error,
	Says:     "the kubelet on {{nodes}} cannot use the machine's cgroups as they are mounted.",
	Said:     "the kubelet on {{nodes}} could not use the machine's cgroups",
	Fixes: []rule.Fix{{
		Summary: "Use the right cgroup version: Kubernetes 1.35 needs v2 (systemd.unified_cgroup_hierarchy=1), " +
			"and releases before 1.20 need v1. " +
			"In a container on v2, use a recent k3s and k3d, privileged and with a cgroup namespace of its own.",
		Commands: []rule.Command{rule.OnHosts("stat -fc %T /sys/fs/cgroup")},
	}},
}

var overlayMountFailed = evidence.Sign{
	ID: "rootfs-mount-failed", Phrases: []string{"failed to mount rootfs component"},
	Details: rule.Details(`(?P<invalid>invalid argument)`),
}

var noSnapshotter = rule.Rule{
	Reason: "snapshotter",
	Signs: []evidence.Sign{{
		ID: "snapshotter-unusable",
		Phrases: []string{
			"snapshotter cannot be enabled for", `failed to find snapshotter "`, "snapshotter not loaded: overlayfs",
			"upper fs missing required features",
		},
		Details: rule.Details(`"(?P<snapshotter>[\w-]+)" snapshotter`, `snapshotter "(?P<snapshotter>[\w-]+)"`),
	}, overlayMountFailed},
	When:     rule.OnlyWith(overlayMountFailed, "invalid"),
	Passed:   orAfter(startsNow, facts.NodeUp),
	Severity: detector.Error,
	Says:     `containerd on {{nodes}} cannot use the {{or .snapshotter "overlayfs"}} snapshotter, so no pod can start there.`,
	Said:     "containerd on {{nodes}} could not use its snapshotter",
	Fixes: []rule.Fix{{
		Summary: "Load the overlay module, and keep {{distro.DataDir}} on ext4 or XFS. It cannot be on overlayfs, NFS or older ZFS, " +
			"so a container needs a volume there.",
		Commands: []rule.Command{rule.OnHosts("sudo modprobe overlay"), rule.OnNodes("findmnt -T {{distro.DataDir}}")},
	}, {
		If:       rule.IfRancher,
		Summary:  "Or set snapshotter: to fuse-overlayfs or native.",
		Commands: []rule.Command{rule.EditConfig, rule.Restart},
		Caution:  "native copies every layer, so it takes much more disk. Images are pulled again.",
	}},
}

var accessDenied = rule.Rule{
	Reason: "denied",
	Signs: []evidence.Sign{{
		ID:      "kernel-setting-denied",
		Phrases: []string{"open /proc/sys/", "write /proc/sys/", "open /dev/kmsg", "write /sys/module/nf_conntrack/"},
		Details: rule.Details(
			`(?P<path>/(?:proc/sys|dev|sys/module)/[\w/.-]+): (?:permission denied|read-only file|operation not|no such file)`,
			// k3s itself tries some sysctls, and carries on without them.
			`(?P<fatal>\bF\d{4} |level=fatal|FATA\[|running ProxyServer|kube-proxy exited|start ContainerManager|`+
				`to (?:run|create) [Kk]ubelet|command failed|nf_conntrack_max: permission denied)`,
			`(?P<tried>Failed to set sysctl|ignoring)`,
		),
	}},
	Require:  []string{"path", "fatal"},
	Unless:   []string{"tried"},
	Passed:   startsNow,
	Severity: detector.Error,
	Says:     "the kubelet or kube-proxy on {{nodes}} exits, because it cannot use {{.path}}.",
	Said:     "{{nodes}} could not use {{.path}}",
	Details:  []string{"This is usual in a container, such as LXC's or k3d's, which may not change the host's kernel."},
	Fixes: []rule.Fix{{
		If: isAbout("conntrack"),
		Summary: "Make kube-proxy leave the limit to the host, with {{if distro.IsRancher}}kube-proxy-arg: conntrack-max-per-core=0. " +
			"k3s does so itself from 1.21{{else}}conntrack.maxPerCore: 0 in its ConfigMap{{end}}.",
	}, {
		If:      isAbout("/dev/kmsg"),
		Summary: "Pass the host's /dev/kmsg into the container. In LXC: lxc.mount.entry = /dev/kmsg dev/kmsg none bind,create=file",
	}, {
		If: func(m rule.Match) bool { return !isAbout("conntrack")(m) },
		Summary: "Set the values on the host, or run in a virtual machine. In an unprivileged container the kubelet needs " +
			"the feature gate KubeletInUserNamespace=true.",
	}},
}

func isAbout(part string) func(rule.Match) bool {
	return func(m rule.Match) bool {
		return slices.ContainsFunc(m.Messages.Values("path"), func(path string) bool { return strings.Contains(path, part) })
	}
}

var wrongSysctl = rule.Rule{
	Reason:   "sysctl-value",
	Signs:    []evidence.Sign{{ID: "kernel-defaults-differ", Phrases: []string{"nvalid kernel flag: ", "invalid kernel parameter value"}}},
	Passed:   startsNow,
	Severity: detector.Error,
	Says:     "{{nodes}} does not start, because protect-kernel-defaults is on and its sysctls are not what the kubelet requires.",
	Said:     "{{nodes}} had sysctls that the kubelet does not accept",
	Fixes: []rule.Fix{{
		Summary: "Set the values yourself. RKE2's CIS profile turns that protection on.",
		Commands: []rule.Command{
			rule.OnHosts(`printf '%s\n' vm.overcommit_memory=1 vm.panic_on_oom=0 kernel.panic=10 kernel.panic_on_oops=1 | ` +
				"sudo tee /etc/sysctl.d/90-kubelet.conf"),
			rule.OnHosts("sudo sysctl -p /etc/sysctl.d/90-kubelet.conf"), rule.Restart,
		},
	}},
}

var noWatches = evidence.Sign{
	ID: "inotify-watches-used-up", Phrases: []string{"inotify_add_watch"}, Details: rule.Details(`(?P<full>no space left on device)`),
}

var noInotify = rule.Rule{
	Reason: "inotify-limit",
	Signs: []evidence.Sign{{ID: "inotify-used-up", Phrases: []string{
		"inotify_init: too many open files", "fsnotify watcher: too many open files", "inotify fd: too many open files",
	}}, noWatches},
	When:     rule.OnlyWith(noWatches, "full"),
	Passed:   []rule.Ending{rule.RanOn(time.Minute, facts.Started), rule.WriterRecovered, logs.StoppedFor(backOff)},
	Severity: detector.Warning,
	Says:     "{{nodes}} has used up the kernel's inotify instances or watches, so programs that watch files fail.",
	Said:     "{{nodes}} used up the kernel's inotify instances or watches",
	Fixes: []rule.Fix{{
		Summary:  "Raise the limits, and keep them in /etc/sysctl.d. All containers on a machine share them.",
		Commands: []rule.Command{rule.OnHosts("sudo sysctl -w fs.inotify.max_user_instances=8192 fs.inotify.max_user_watches=1048576")},
	}},
}

var notBuilt = rule.Rule{
	Reason: "not-built",
	Signs: []evidence.Sign{{
		ID:      "kernel-option-missing",
		Phrases: []string{": missing (fail)"},
		// check-config also asks for options that newer kernels have dropped.
		Details: rule.Details(`(?P<option>CONFIG_(?:CGROUPS|CPUSETS|MEMCG|NET_NS|VETH|BRIDGE|BRIDGE_NETFILTER|OVERLAY_FS|VXLAN|` +
			`NETFILTER_XT_MATCH_(?:ADDRTYPE|CONNTRACK|COMMENT|MULTIPORT|STATISTIC))): missing \(fail`),
	}},
	Require:  []string{"option"},
	Passed:   []rule.Ending{rule.After(evidence.Sign{ID: "kernel-check-passed", Phrases: []string{"STATUS: pass"}})},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "the kernel was built without {{.option}}.",
	Said:     "the kernel was built without {{.option}}",
	Fixes:    []rule.Fix{{Summary: "Boot the distribution's general kernel, or build this one with those options."}},
}

const installModules = "If modprobe does not find it, install the modules of the running kernel (on Ubuntu linux-modules-extra-raspi or " +
	"linux-modules-extra-$(uname -r)), or reboot if the kernel was just upgraded. In a container, load it on the host."

// The kernel's answer does not name the module, but each message has only one that can be missing.
var (
	noWireGuard = evidence.Sign{ID: "module-wireguard-missing", Phrases: []string{
		"wireguard interface: operation not supported", "Module wireguard not found",
	}}
	noVXLAN = evidence.Sign{ID: "module-vxlan-missing", Phrases: []string{
		"flannel exited: operation not supported", "registering network: operation not supported",
		"flannel network: operation not supported", "vxlan device: operation not supported",
		"register network: operation not supported",
	}}
	noBridgeFilter = evidence.Sign{ID: "module-br-netfilter-missing", Phrases: []string{
		"Failed to check br_netfilter", "bridge-nf-call-iptables does not exist",
	}}
	noVeth   = evidence.Sign{ID: "module-veth-missing", Phrases: []string{"veth pair: operation not supported"}}
	noBridge = evidence.Sign{ID: "module-bridge-missing", Phrases: []string{
		`could not add "cni0": operation not supported`, `could not add "cni0": package not installed`,
	}}
	noIPVS = evidence.Sign{ID: "module-ipvs-missing", Phrases: []string{"can't use the IPVS proxier", "IPVS proxier will not be used"}}

	moduleOf = map[evidence.SignID]string{
		noWireGuard.ID: "wireguard", noVXLAN.ID: "vxlan", noBridgeFilter.ID: "br_netfilter",
		noVeth.ID: "veth", noBridge.ID: "bridge", noIPVS.ID: "ip_vs",
	}
)

var noModule = rule.Rule{
	Reason:   "module",
	Signs:    []evidence.Sign{noWireGuard, noVXLAN, noBridgeFilter, noVeth, noBridge, noIPVS},
	Now:      moduleLoaded,
	Passed:   append([]rule.Ending{rule.After(facts.FlannelUp), fellBack}, startsNow...),
	Severity: detector.Error,
	Said:     "the kernel of {{nodes}} lacked a module",
	Amend:    nameModules,
}

// Before 1.26, kube-proxy goes on with iptables when it cannot have IPVS.
var fellBack = rule.EndsWhen(func(f *rule.Facts, msg message.Message) bool {
	return msg.Sign == noIPVS.ID && f.Timeline(iptablesProxier).Recovered(msg)
}, iptablesProxier)

var iptablesProxier = evidence.Sign{ID: "iptables-proxier-used", Phrases: []string{"Using iptables Proxier"}}

func moduleLoaded(f *rule.Facts, msg message.Message) rule.State {
	host := f.Host(msg.Node)
	return rule.GoneIf(host != nil && slices.Contains(host.Modules, moduleOf[msg.Sign]))
}

func nameModules(m rule.Match, found *detector.Finding) {
	modules := say.Names(lists.Map(m.Messages, func(msg message.Message) string { return moduleOf[msg.Sign] }))
	names := strings.Join(modules, " ")
	found.Message = m.Say("the kernel of {{nodes}} lacks " + say.List(modules) + ", so the pod network cannot be set up.")
	found.Fixes = m.Advise(rule.Fix{
		Summary: "Load the module, now and at every boot. " + installModules,
		Commands: []rule.Command{
			rule.OnHosts("sudo modprobe -a " + names),
			rule.OnHosts(`printf '%s\n' ` + names + " | sudo tee -a /etc/modules-load.d/kubernetes.conf"),
		},
	})
}

var noExtension = rule.Rule{
	Reason: "iptables-extension",
	Signs: []evidence.Sign{{
		ID: "netfilter-extension-missing",
		Phrases: []string{
			"not supported, missing kernel module?", "Couldn't load match", "Couldn't load target", "can't initialize iptables table",
			"unable to initialize table '", "Failed to initialize nft: Protocol not supported", "Kernel module xt_set is not loaded",
			"Kernel error received: set type not supported", "Kernel error received: ipset protocol error",
		},
		Details: rule.Details(
			`Extension (?P<extension>\w+) revision`, "load (?:match|target) [`'](?P<extension>[\\w-]+)'", "table [`'](?P<table>\\w+)'",
			// iptables takes a chain that is gone for an extension, and IPv6 is often left out on purpose.
			"load target [`'](?P<chain>[A-Za-z]+-|FLANNEL|DOCKER)", `(?P<ipv6>ip6tables|IPv6)`, `(?P<denied>Permission denied)`,
		),
	}},
	Unless:   []string{"chain", "ipv6", "denied"},
	Passed:   startsNow,
	Severity: detector.Error,
	Says: `the kernel of {{nodes}} lacks {{if .extension}}the iptables extension {{.extension}}{{else if .table}}the {{.table}} table` +
		`{{else}}a netfilter module{{end}}, so the rules for Services and pods cannot be loaded.`,
	Said: "the kernel of {{nodes}} lacked a netfilter module",
	Fixes: []rule.Fix{{
		Summary: "Load the netfilter modules. " + installModules,
		Commands: []rule.Command{
			rule.OnHosts("sudo modprobe -a xt_comment xt_conntrack xt_addrtype xt_mark xt_multiport xt_statistic xt_nat xt_MASQUERADE " +
				"ipt_REJECT xt_set"),
			rule.OnNodes("iptables --version"),
		},
		Caution: "A kernel may have only one of nft and legacy iptables, so check that the node's iptables is of that kind.",
	}},
}

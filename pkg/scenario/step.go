package scenario

import (
	"time"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// Step is one verb: exactly one field is set. In its commands, scripts and
// manifests, {{address NAME}} is replaced by the address of a node or host.
type Step struct {
	Exec          *Exec          `yaml:"exec,omitempty" help:"Run a command or a script on nodes or hosts, one by one."`
	Kubectl       []string       `yaml:"kubectl,omitempty" help:"Run kubectl with these arguments on a server that answers."`
	Apply         string         `yaml:"apply,omitempty" help:"Apply this manifest."`
	Script        *Script        `yaml:"script,omitempty" help:"Run a script file as root on these nodes, one by one. Without a #! line, bash runs it. It needs host nodes."`
	Playbook      *Playbook      `yaml:"playbook,omitempty" help:"Run an Ansible playbook over SSH, on the groups server, agent and k3s_cluster. It needs host nodes."`
	Configure     *Configure     `yaml:"configure,omitempty" help:"Change k3s's settings, in its config files or its unit. It takes effect when k3s restarts."`
	RestartK3s    Targets        `yaml:"restartK3s,omitempty" help:"Restart the k3s process on these nodes, one by one. Pods and iptables rules stay."`
	Reboot        Targets        `yaml:"reboot,omitempty" help:"Restart these machines, one by one. Pods, iptables rules and /run are lost."`
	StopNode      Targets        `yaml:"stopNode,omitempty" help:"Power these nodes off at once. Their Node objects stay. In setup and break they then count as dead. In a fix, their loss counts as harm."`
	Retire        Targets        `yaml:"retire,omitempty" help:"Power these nodes off on purpose, so that their loss does not count as harm. Use separate kubectl steps to drain them and delete their Nodes."`
	AddAgent      *AddAgent      `yaml:"addAgent,omitempty" help:"Join a real agent."`
	ReplaceNode   *ReplaceNode   `yaml:"replaceNode,omitempty" help:"Delete a node's machine and Node, and join a new machine under the same name. A server can be replaced only if there are other servers."`
	Upgrade       *Upgrade       `yaml:"upgrade,omitempty" help:"Install another version on these nodes and restart k3s, one by one. Their state stays. Their pods stay too, unless this is a downgrade."`
	ClusterReset  Target         `yaml:"clusterReset,omitempty" help:"Make this server the only member of etcd, with k3s server --cluster-reset, and start k3s again."`
	RegisterNodes *RegisterNodes `yaml:"registerNodes,omitempty" help:"Create Node objects with no kubelet, to fill a range cheaply."`
	AddHost       *AddHost       `yaml:"addHost,omitempty" help:"Start a side host on the cluster's network."`
	Rebuild       *Network       `yaml:"rebuild,omitempty" help:"Replace the whole cluster with a new one that has these ranges. Live nodes and workloads come back, but dead nodes do not."`
	WaitFor       *Symptom       `yaml:"waitFor,omitempty" help:"Wait until this is seen, for at most 120s."`
}

// Exec runs a command or a script.
type Exec struct {
	Node       Targets  `yaml:"node" required:"true" help:"Where to run it."`
	Command    []string `yaml:"command,omitempty" help:"The program and its arguments. No shell reads them."`
	Script     string   `yaml:"script,omitempty" help:"A script for sh -e, instead of command."`
	Background bool     `yaml:"background,omitempty" help:"Go on to the next step at once. Its output goes to the node's log. A fix is judged only once it has ended, or after 3 minutes."`
	AtBoot     Name     `yaml:"atBoot,omitempty" help:"Also save the script as /etc/boot.d/NAME, to run at every boot until that file is removed."`
}

// Configure changes k3s's settings.
type Configure struct {
	Node    Targets `yaml:"node" required:"true" help:"The nodes to change. Ranges can be set only on servers."`
	Network `yaml:",inline"`
	Set     Config   `yaml:"set,omitempty" help:"Other keys to set. For a list such as tls-san or kubelet-arg, KEY replaces the entries that the scenario set, and KEY+ adds to them."`
	Unset   []string `yaml:"unset,omitempty" help:"Keys to remove. If the scenario or the fix set entries of a list, only those entries are removed."`
}

// AddAgent joins a real agent.
type AddAgent struct {
	Name    Name    `yaml:"name" required:"true" help:"Its node name."`
	Version Version `yaml:"version,omitempty" help:"Its version, if not the first server's."`
	Config  Config  `yaml:"config,omitempty" help:"Keys of its config.yaml, which override the cluster's agentConfig."`
}

// ReplaceNode replaces a node's machine.
type ReplaceNode struct {
	Node    Target  `yaml:"node" required:"true" help:"The node."`
	Version Version `yaml:"version,omitempty" help:"The new machine's version, if not the first server's."`
}

// Upgrade installs another version on nodes, and keeps their state.
type Upgrade struct {
	Node    Targets `yaml:"node" required:"true" help:"The nodes. In a group, servers come first."`
	Version Version `yaml:"version" required:"true" help:"The version to install."`
}

// RegisterNodes creates stand-ins.
type RegisterNodes struct {
	Prefix   Name          `yaml:"prefix" required:"true" help:"They are named PREFIX-0, PREFIX-1 and so on."`
	Count    int           `yaml:"count" required:"true" help:"How many."`
	Live     bool          `yaml:"live,omitempty" help:"Keep them Ready, with the label k3repro.io/stand-in=live. A fix that deletes one is harmful. Otherwise they are dead, with the label k3repro.io/stand-in=dead."`
	DeadFor  time.Duration `yaml:"deadFor,omitempty" help:"How long ago the dead Nodes last reported their status."`
	PodCIDRs []CIDRs       `yaml:"podCIDRs,omitempty" help:"Subnets for the first Nodes. A subnet that another node holds is skipped. The other Nodes get theirs from the allocator. The step ends when each Node has a subnet or was refused one."`
}

// AddHost starts a side host.
type AddHost struct {
	Name     Name      `yaml:"name" required:"true" help:"Its name in steps, and its host name on the network."`
	Image    HostImage `yaml:"image" required:"true" oneOf:"probe,etcd,flannel" help:"Which image of the set to run. probe is busybox."`
	Command  []string  `yaml:"command" required:"true" help:"The program and its arguments."`
	PingPort int       `yaml:"pingPort,omitempty" help:"Probe http://HOST:PORT/ping from every node and from a pod on it."`
}

// HostImage is an image that both image sets have.
type HostImage string

// The images of side hosts.
const (
	ProbeImage   HostImage = "probe"
	EtcdImage    HostImage = "etcd"
	FlannelImage HostImage = "flannel"
)

// Symptom is something that a real component shows: exactly one field is set.
type Symptom struct {
	Event      *EventSymptom       `yaml:"event,omitempty" help:"A Kubernetes Event."`
	Log        *LogSymptom         `yaml:"log,omitempty" help:"A line in the log of a node or host."`
	Node       *NodeSymptom        `yaml:"node,omitempty" help:"A Node that is not Ready."`
	Pod        *PodSymptom         `yaml:"pod,omitempty" help:"A pod that is not ready."`
	ProbeFails *ProbeSymptom       `yaml:"probeFails,omitempty" help:"Traffic from a running pod that gets no answer."`
	CheckFails string              `yaml:"checkFails,omitempty" help:"The name of one of the scenario's checks, which fails."`
	SweepFails evidence.SweepCheck `yaml:"sweepFails,omitempty" oneOf:"new-workload,pod-traffic,large-packets,udp,source-address,new-service,node-port,dns,pod-to-api,node-to-api,node-to-pod,kubelet,egress,unique-addresses,etcd-peers,node-to-service,hairpin,host-port,client-address,ports,packet-loss,network-policy,anonymous-access" help:"A check that passed on the healthy cluster, and fails now."`
}

// EventSymptom matches Events. Every field that is set must match.
type EventSymptom struct {
	Node     Target `yaml:"node,omitempty" help:"The node that it is about, or that reported it."`
	Object   string `yaml:"object,omitempty" help:"The start of the object's name."`
	Reason   string `yaml:"reason,omitempty" help:"Its reason."`
	Contains string `yaml:"contains,omitempty" help:"Text in its message."`
	Times    int    `yaml:"times,omitempty" help:"How often it must be seen. The default is once."`
}

// LogSymptom matches log lines.
type LogSymptom struct {
	Node     Target `yaml:"node" required:"true" help:"The node or host."`
	Contains string `yaml:"contains" required:"true" help:"Text in the line."`
}

// NodeSymptom matches a Node that is not Ready.
type NodeSymptom struct {
	Name     Target `yaml:"name" required:"true" help:"The node."`
	Contains string `yaml:"contains,omitempty" help:"Text in the message of its Ready condition."`
}

// PodSymptom matches a pod that is not ready. Every field that is set must match.
type PodSymptom struct {
	Node     Target `yaml:"node,omitempty" help:"Its node."`
	Name     string `yaml:"name,omitempty" help:"The start of its name."`
	Status   string `yaml:"status,omitempty" help:"Its status as kubectl shows it."`
	Contains string `yaml:"contains,omitempty" help:"Text in the message of a waiting container."`
}

// ProbeSymptom matches a failing probe.
type ProbeSymptom struct {
	From Target `yaml:"from" required:"true" help:"The node of the pod that sends."`
	To   Target `yaml:"to" required:"true" help:"The node of the pod that should answer, or a host with a pingPort."`
}

package distro

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Distribution is the layout of one cluster.
type Distribution struct {
	Layout
	// Assumed means that the evidence does not name the distribution, and Layout is the likeliest.
	Assumed bool

	nodes       map[string]*evidence.Node
	flannelPods bool
}

var (
	k3dNamed = evidence.Sign{ID: "distribution-k3d", Phrases: []string{"k3d cluster create", "k3d version v", "k3d-entrypoint"}}
	k3sNamed = evidence.Sign{ID: "distribution-k3s", Phrases: []string{
		"Starting k3s", "k3s version v", k3s.ConfigDir, "k3s.service", "k3s-agent.service", "get.k3s.io", "helm-install-traefik",
	}}
	rke2Named = evidence.Sign{ID: "distribution-rke2", Phrases: []string{
		"Starting rke2", "rke2 version v", "/etc/rancher/rke2", "rke2-server.service", "rke2-agent.service", "get.rke2.io",
	}}
	kubeadmNamed = evidence.Sign{ID: "distribution-kubeadm", Phrases: []string{
		"kubeadm init", "kubeadm join", "10-kubeadm.conf", "[preflight]",
	}}

	// Only RKE2 has these keys, charts and messages. They count where nothing names a distribution.
	rke2Hinted = evidence.Sign{ID: "settings-of-rke2", Phrases: []string{
		"cni: canal", "cni: calico", "cni: cilium", "cni: multus", "profile: cis", `profile: "cis`, "- rke2-", "/var/lib/rancher/rke2",
		"invalid kernel parameter value",
	}}

	// Signs name a distribution in any text.
	Signs = []evidence.Sign{k3dNamed, k3sNamed, rke2Named, kubeadmNamed, rke2Hinted}
)

// marks are tried in order, because RKE2 and k3d also show k3s's marks.
var marks = []struct {
	layout Layout
	sign   evidence.SignID
	// words are looked for only in messages that show some sign, since most lines of a log have one.
	words []string
}{
	{rke2, rke2Named.ID, []string{" rke2[", "/rancher/rke2", "/v1-rke2/", "+rke2", ".node-password.rke2"}},
	{k3d, k3dNamed.ID, []string{"//k3d-", `"k3d-`}},
	{k3sLayout, k3sNamed.ID, []string{" k3s[", "/rancher/k3s", "/v1-k3s/", "+k3s", ".node-password.k3s", "Running kube"}},
	{kubeadm, kubeadmNamed.ID, []string{"/etc/kubernetes/manifests", "/etc/kubernetes/pki"}},
	{rke2, rke2Hinted.ID, nil},
}

// Of detects the distribution. The cluster's own objects count before anything that a text mentions.
func Of(ev *evidence.Evidence) Distribution {
	d := Distribution{nodes: ev.NodesByName(), flannelPods: slices.ContainsFunc(ev.Pods, facts.IsFlannelPod)}
	if d.Layout = fromObjects(ev); d.Name != "" {
		return d
	}
	// k3s and RKE2 put their names in the kubelet's version.
	upstream := slices.ContainsFunc(ev.Nodes, func(n evidence.Node) bool { return n.KubeletVersion != "" })
	d.Layout = fromText(ev)
	if isUncontradicted := d.Name != "" && !upstream; isUncontradicted || d.Name == Kubeadm {
		return d
	}
	d.Layout, d.Assumed = k3sLayout, true
	// k3s has no kubelet unit, and no manifests for flannel or the controller manager.
	manifests := hasSetting(ev, evidence.FromControllerManager) || slices.ContainsFunc(ev.Settings, isFlannelsManifest)
	if upstream || d.flannelPods || manifests || quoted(ev, " kubelet[", "kube-flannel", " 10.244.") {
		d.Layout = kubeadm
	}
	return d
}

func fromObjects(ev *evidence.Evidence) Layout {
	hasVersion := func(part string) bool {
		return slices.ContainsFunc(ev.Nodes, func(n evidence.Node) bool { return strings.Contains(n.KubeletVersion, part) }) ||
			slices.ContainsFunc(ev.Versions, func(v evidence.Version) bool { return strings.Contains(v.Version, part) })
	}
	switch {
	case hasVersion("+rke2"), slices.ContainsFunc(ev.Pods, func(p evidence.Pod) bool { return strings.HasPrefix(p.Name, "rke2-") }):
		return rke2
	case slices.ContainsFunc(ev.Nodes, func(n evidence.Node) bool { return strings.HasPrefix(n.Name, "k3d-") }):
		return k3d
	case hasVersion("k3s"), slices.ContainsFunc(ev.Nodes, func(n evidence.Node) bool { return len(n.K3sArgs) > 0 }):
		if fromText(ev).Name == K3d {
			return k3d
		}
		return k3sLayout
	case hasSetting(ev, evidence.FromKubeadm),
		slices.ContainsFunc(ev.Versions, func(v evidence.Version) bool { return v.Component == evidence.Kubeadm }):
		return kubeadm
	}
	return Layout{}
}

func fromText(ev *evidence.Evidence) Layout {
	for _, mark := range marks {
		// Rancher's own log names the distributions of the clusters that it manages.
		named := slices.ContainsFunc(ev.Sightings, func(s evidence.Sighting) bool { return s.Sign == mark.sign && s.Pod.Name == "" })
		// A k3d node has no journal.
		logged := mark.layout.ServerUnit != "" && slices.ContainsFunc(ev.Inputs, func(input evidence.Input) bool {
			return slices.Contains(input.Programs, mark.layout.Program)
		})
		if named || logged || quoted(ev, mark.words...) {
			return mark.layout
		}
	}
	if hasSetting(ev, evidence.FromK3sConfig) {
		return k3sLayout
	}
	return Layout{}
}

func quoted(ev *evidence.Evidence, words ...string) bool {
	return slices.ContainsFunc(ev.Sightings, func(s evidence.Sighting) bool {
		return s.Pod.Name == "" && containsAny(s.Quote.Text, words...)
	})
}

// isFlannelsManifest leaves out the net-conf.json that k3s writes, which it recognizes by k3s's default range.
func isFlannelsManifest(s evidence.Setting) bool {
	return s.Origin == evidence.FromFlannel && !slices.Contains(s.ClusterCIDRs, k3s.PodRange())
}

func hasSetting(ev *evidence.Evidence, origin evidence.SettingOrigin) bool {
	return slices.ContainsFunc(ev.Settings, func(s evidence.Setting) bool { return s.Origin == origin })
}

func containsAny(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

// Caveat returns a sentence if the distribution is assumed and some of the advice depends on it.
func (d Distribution) Caveat(advice []string) string {
	if !d.Assumed || !containsAny(strings.Join(advice, "\n"), d.Program, d.AgentUnit, "/etc/kubernetes") {
		return ""
	}
	return fmt.Sprintf("The evidence does not show the distribution, so the commands assume %s. "+
		"Add the output of kubectl get nodes to get the right commands.", d.Name)
}

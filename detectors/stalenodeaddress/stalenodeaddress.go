// Package stalenodeaddress finds places that hold an address that their node does not have.
package stalenodeaddress

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

var (
	notAMember = evidence.Sign{
		ID:      "not-an-etcd-member",
		Phrases: []string{"not a member of the etcd cluster"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`Found \[(?P<found>[^\]]*(?:\[[^\]]*\][^\]]*)*)\],`),
			regexp.MustCompile(`expect: \[?(?P<member>[^\s=]+)=(?P<url>(?:https?://)?(?:\[[\w:]+\]|<[\w.-]+>|[\w.*-]+)(?::\d+)?)?`),
		},
	}
	etcdUp = evidence.Sign{ID: "etcd-up", Phrases: []string{"etcd data store connection OK", "ETCD server is now running", "Connection to etcd is ready"}}

	noSuchAddress = evidence.Sign{
		ID:      "node-ip-not-on-host",
		Phrases: []string{"failed to find interface with specified node ip", "not found in the host's network interfaces"},
		Details: []*regexp.Regexp{regexp.MustCompile(`(?:node IP: "|specified node ip )(?P<address>[\da-f]+[.:][\da-f.:]+)`)},
	}
	cannotListen = evidence.Sign{
		ID:      "etcd-cannot-listen",
		Phrases: []string{":2380: bind: cannot assign requested address"},
		Details: []*regexp.Regexp{regexp.MustCompile(`listen tcp (?P<address>[\d.]+):2380`)},
	}
	policyControllerUp = evidence.Sign{ID: "policy-controller-up", Phrases: []string{"Starting network policy controller", "Starting the netpol controller"}}
)

// New gives the stale-node-address detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "stale-node-address",
		Summary:   "A rule, an annotation or a setting holds an address that is not the node's own.",
		Doc:       doc,
		Scenarios: []string{"cloned-node"},
		Signs: append([]evidence.Sign{
			notAMember, etcdUp, noSuchAddress, cannotListen, policyControllerUp, publicIPAnnotation, vtepAnnotation, forwardingEntry,
			etcdLease, macChanged, flannelNode, flannelFailed, facts.FlannelAddress, facts.FlannelUp,
		}, facts.PluginSigns...),
		Detect: detect,
	}
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	findings := slices.Concat(
		ofSourceNAT(ev), ofEtcdMembers(ev), ofMissingAddress(ev), ofAdvertised(ev), ofShared(ev), ofVTEPs(ev),
	)
	hasAddresses := slices.ContainsFunc(ev.Hosts, func(h evidence.Host) bool { return len(h.Interfaces) > 0 })
	if len(findings) == 0 && !hasAddresses && !facts.HasNodeLogs(ev) {
		return nil, errors.New("it needs a node's log, or its ip addr and iptables-save")
	}
	return findings, nil
}

func ofEtcdMembers(ev *evidence.Evidence) []detector.Finding {
	timeline := clue.NewTimeline(ev, clue.Find(ev, etcdUp))
	standing, _ := clue.Split(clue.Find(ev, notAMember), func(c clue.Clue) bool { return !timeline.Over(c) && !timeline.Outlived(c) })
	// k3s wants its name and its address in one member, so where the name is listed, the address differs.
	// A server that is not listed at all was removed, which is another fault.
	moved, others := clue.Split(standing, func(c clue.Clue) bool { return listedURL(c) != "" })
	cut, _ := clue.Split(others, func(c clue.Clue) bool { return c.Fields["member"] == "" })
	severity, message := detector.Warning, "a server is not in etcd's member list, most often because its address has changed. The end of the line, which would tell, is cut off."
	switch {
	case len(moved) > 0:
		c := moved[0]
		now := c.Fields["url"]
		// The line may be cut within the address, or both may have been blanked out.
		if strings.HasPrefix(listedURL(c), now) {
			now = "another address"
		}
		severity = detector.Error
		message = fmt.Sprintf("etcd lists the member %s at %s, but that server is now at %s, so it cannot start.", c.Fields["member"], listedURL(c), now)
	case len(cut) > 0 && len(cut) == len(others):
		moved = cut
	default:
		return nil
	}
	nodes := clue.Nodes(moved)
	return []detector.Finding{{
		Severity: severity,
		Message:  message,
		Objects:  say.NodeRefs(nodes...),
		Evidence: clue.Quotes(moved),
		Fixes: []detector.Fix{
			{Summary: "Give the server its old address back, and make it static."},
			{
				Summary: "Or, if the other servers have a quorum, remove the member and let it join afresh.",
				Commands: []string{
					"kubectl delete node " + say.Operands("NODE", nodes...),
					say.On("sudo systemctl stop k3s && sudo mv /var/lib/rancher/k3s/server/db /var/lib/rancher/k3s/server/db.old && sudo systemctl start k3s", nodes...),
				},
				Caution: "The server needs a server: setting that names another one. With cluster-init alone it starts an empty cluster.",
			},
			{
				Summary:  "Or, if it is the only server, reset the membership.",
				Commands: []string{say.On("sudo systemctl stop k3s && sudo k3s server --cluster-reset && sudo systemctl start k3s", nodes...)},
				Caution:  "Copy /var/lib/rancher/k3s/server first. Any other server must then join afresh.",
			},
		},
	}}
}

func listedURL(c clue.Clue) string {
	for member := range strings.FieldsSeq(c.Fields["found"]) {
		if name, url, _ := strings.Cut(member, "="); name != "" && name == c.Fields["member"] {
			return url
		}
	}
	return ""
}

func ofMissingAddress(ev *evidence.Evidence) []detector.Finding {
	timeline := clue.NewTimeline(ev, clue.Find(ev, policyControllerUp, etcdUp))
	afterPolicy := clue.NewTimeline(ev, clue.Find(ev, policyControllerUp))
	_, clues := clue.Split(clue.Find(ev, noSuchAddress, cannotListen), func(c clue.Clue) bool {
		// Each start gets past etcd before it fails on the node's address.
		return afterPolicy.Over(c) || timeline.Outlived(c) || c.Sign == cannotListen.ID && timeline.Recovered(c)
	})
	if len(clues) == 0 {
		return nil
	}
	nodes := clue.Nodes(clues)
	return []detector.Finding{{
		Severity: detector.Error,
		Message: fmt.Sprintf("%s is set up with %s, which none of its devices has.",
			say.Nodes(nodes...), cmp.Or(say.List(clue.Values("address", clues)), "an address")),
		Objects:  say.NodeRefs(nodes...),
		Evidence: clue.Quotes(clues),
		Fixes: []detector.Fix{correctAddress(ev, nodes), {
			Summary: "If no setting names it, the Node still holds the old address. Start k3s once with --disable-network-policy, so that it lives long enough to update the Node.",
			Caution: "Network policies are not enforced until the flag is removed.",
		}},
	}}
}

func correctAddress(ev *evidence.Evidence, nodes []string) detector.Fix {
	return detector.Fix{
		Summary: "Find the setting that names the old address, correct it, and restart the node's service.",
		Commands: slices.Concat(
			[]string{
				say.On("ip -brief addr", nodes...),
				say.On("sudo grep -rE 'node-(external-)?ip|flannel-iface' /etc/rancher /etc/systemd/system /etc/default", nodes...),
			},
			facts.Systemctl(ev, "restart", nodes...),
			[]string{"kubectl get nodes -o wide"},
		),
	}
}

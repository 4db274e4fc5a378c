package versionskew

import (
	"regexp"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// symptom is a message that only a skew gives.
type symptom struct {
	sign evidence.Sign
	// needs is a field without which the message is another fault's.
	needs    string
	severity detector.Severity
	// message takes the nodes.
	message string
}

// showsWithin is how soon after a start a symptom shows again. Informers list at once.
func showsWithin(c clue.Clue) time.Duration {
	if c.Sign == apiUnknown.ID {
		return 2 * time.Second
	}
	return 5 * time.Second
}

var unknownResource = regexp.MustCompile(`(?P<unknown>the server could not find the requested resource|caused by: the server could not)`)

var (
	// With "not found" or "forbidden" as its cause, this is a node that is not registered.
	csiNodeFailed = evidence.Sign{
		ID:      "csinode-failed",
		Phrases: []string{"ailed to initialize CSINode", "error updating CSINode annotation"},
		Details: []*regexp.Regexp{unknownResource},
	}
	apiUnknown = evidence.Sign{ID: "node-api-unknown", Phrases: []string{
		"CSIDriver: the server could not find", "CSINode: the server could not find", "RuntimeClass: the server could not find",
	}}
	started = evidence.Sign{ID: "kubelet-or-scheduler-started", Phrases: []string{"Started kubelet", "Starting Kubernetes Scheduler"}}
	// A kubelet does not turn Ready until it has its CSINode.
	becameReady = evidence.Sign{ID: "node-became-ready", Phrases: []string{"as it just became ready"}}
	// Any kubelet can say this in its first moments, so it only bears out other evidence.
	servicesUnread = evidence.Sign{ID: "services-unread", Phrases: []string{"services have not yet been read at least once"}}

	symptoms = []symptom{
		{sign: csiNodeFailed, needs: "unknown"},
		{
			sign: evidence.Sign{ID: "clusterip-selector-unknown", Phrases: []string{
				`"spec.clusterIP" is not a known field selector`, "field label not supported: spec.clusterIP",
			}},
			severity: detector.Error,
			message:  "%s is 1.31 or later, and the API server is older: it refuses the node's query for Services, so pods there cannot start.",
		},
		{
			sign:     evidence.Sign{ID: "down-level-server", Phrases: []string{"down-level server", "unknown flannel backend ''"}},
			severity: detector.Error,
			message:  "k3s on %s refuses to run, because its server is older.",
		},
		{
			sign: evidence.Sign{
				ID:      "kubelet-config-missing",
				Phrases: []string{`configmaps "kubelet-config-1.`},
				Details: []*regexp.Regexp{regexp.MustCompile(`"kubelet-config-(?P<wanted>1\.\d+)" (?:is forbidden|not found)`)},
			},
			needs:    "wanted",
			severity: detector.Error,
			message:  "%s cannot join: it asks for the kubelet configuration of its own minor version, which a cluster of another version does not have.",
		},
		{
			sign: evidence.Sign{ID: "unversioned-kubelet-config-missing", Phrases: []string{
				`configmaps "kubelet-config" is forbidden: User "system:bootstrap:`,
			}},
			severity: detector.Warning,
			message:  "%s cannot join: it asks for the kubelet-config of 1.24 and later, so the cluster is probably older.",
		},
		{
			sign: evidence.Sign{ID: "kubeadm-refuses-skew", Phrases: []string{
				"only supports deploying clusters with the control plane version", "kubelet version is higher than the control plane version",
			}},
			severity: detector.Error,
			message:  "kubeadm on %s refuses to go on, because the control plane is older than the node.",
		},
		{
			sign:     apiUnknown,
			severity: detector.Warning,
			message:  "%s asks for a built-in API that the server does not have, so their versions probably differ.",
		},
	}
)

func signs() []evidence.Sign {
	all := []evidence.Sign{servicesUnread, started, becameReady}
	for _, s := range symptoms {
		all = append(all, s.sign)
	}
	return all
}

func isCSINode(c clue.Clue) bool { return c.Sign == csiNodeFailed.ID }

func symptomOf(c clue.Clue) symptom {
	return symptoms[slices.IndexFunc(symptoms, func(s symptom) bool { return s.sign.ID == c.Sign })]
}

func standingSymptoms(ev *evidence.Evidence, v versions) []clue.Clue {
	served, _ := servesCSINode(ev)
	timeline := clue.NewTimeline(ev, clue.Find(ev, started))
	readiness := clue.NewTimeline(ev, clue.Find(ev, becameReady))
	// Only a running cluster's versions are known to be later than the messages.
	matched := map[string]bool{}
	for _, kubelet := range v.kubelets {
		matched[kubelet.node] = facts.Live(ev) && v.server.text != "" && kubelet.minor <= v.server.minor
	}
	nodes := facts.Nodes(ev)
	var standing []clue.Clue
	for _, s := range symptoms {
		for _, c := range clue.Find(ev, s.sign) {
			node := nodes[c.Node]
			left := facts.Live(ev) && node != nil && node.Readiness == evidence.Unreachable && !isCSINode(c)
			switch {
			case s.needs != "" && c.Fields[s.needs] == "", timeline.Quiet(c), timeline.RanOnAfterStart(c, showsWithin(c)), left:
			case isCSINode(c) && (served || timeline.Outlived(c) || readiness.Recovered(c)):
			case !isCSINode(c) && matched[c.Node]:
			// A server's scheduler logs this too, and a running cluster shows its versions and APIs itself.
			case c.Sign == apiUnknown.ID && facts.Live(ev) && v.comparable():
			default:
				standing = append(standing, c)
			}
		}
	}
	return standing
}

func showsEnvFailure(ev *evidence.Evidence, nodes []string) bool {
	return slices.ContainsFunc(clue.Find(ev, servicesUnread), func(c clue.Clue) bool {
		_, affected := slices.BinarySearch(nodes, c.Node)
		return c.Node == "" || affected
	})
}

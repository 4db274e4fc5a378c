package network

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var searchDomain = rule.Detector{
	ID:      dnsSearchDomain,
	Summary: "A search domain from the node answers for every name, or fails, before a pod asks for the name that it wants.",
	Rules:   []rule.Rule{suffixAnswered, ingressAnswered},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{"captures-names"}, From: needLookups, Find: capturedNames},
		{Reasons: []detector.Reason{"one-address"}, Context: []evidence.Sign{pingStarted, podSearchList}, Find: namesWithOneAddress},
	},
}

// suffixed matches a whole name with a domain after it.
const suffixed = `(?P<name>[\w.-]+?\.(?:com|org|net|io|dev|cluster\.local))\.(?P<domain>[a-z][\w.-]*\w)\.?`

var (
	// These suffixes follow a whole name by design: country codes, the cluster's search list, and CDNs' aliases.
	usualSuffix = regexp.MustCompile(`^[a-z]{2}$|cluster\.local$|(?:^|\.)(?:svc|arpa|nip\.io|sslip\.io)$|` +
		`(?:edgekey|edgesuite|akadns|akamaized|cloudflare|fastly|trafficmanager|nsatc|cdn\w*|kunlun\w*|amazonaws)\.(?:net|com)$`)
	aliasShown = evidence.Sign{ID: "dns-alias", Phrases: []string{"canonical name =", "is an alias for"}}

	dropSearchDomain = []rule.Fix{giveResolvers("Give pods a resolv.conf with no search line, or remove the wildcard record."), {
		Summary: "For one workload, set the option ndots to 1 in its dnsConfig, or end its names with a dot.",
		Caution: "With ndots:1, a name such as web.shop is looked up outside the cluster first.",
	}}
)

var suffixAnswered = rule.Rule{
	Reason: "suffix-answered",
	From:   needLookups,
	Signs: []evidence.Sign{{
		ID: "name-with-suffix", Phrases: []string{".com.", ".org.", ".net.", ".io.", ".dev.", "cluster.local."},
		// nslookup, host, ping and CoreDNS's query log. Only NXDOMAIN makes every resolver try the next domain.
		Details: rule.Details(
			`(?:^|\s)Name: `+suffixed+`(?: |$)`,
			`(?:^|\s)`+suffixed+` has address `,
			`PING `+suffixed+` ?\(`,
			`(?:Host|can't find) `+suffixed+`(?: not found)?: (?:\d\()?(?P<failure>SERVFAIL|REFUSED)`,
			`"A IN `+suffixed+` (?:udp|tcp) [^"]*" (?:NOERROR|(?P<failure>SERVFAIL|REFUSED)) `,
		),
	}},
	Require: []string{"domain"},
	Context: []evidence.Sign{aliasShown},
	When: func(f *rule.Facts, msg message.Message) bool {
		return !usualSuffix.MatchString(msg.Fields["domain"]) && !inSameLog(f, msg, aliasShown)
	},
	Now:      untilPassing(evidence.SweepDNS),
	Passed:   []rule.Ending{stopped},
	Severity: detector.Warning,
	Says: "{{.name}} is looked up under the search domain {{.domain}}, which {{if .failure}}gives {{.failure}}{{else}}answers{{end}} " +
		"instead of NXDOMAIN, so the real name is never looked up.",
	Said:  "the search domain {{.domain}} captured other names",
	Fixes: dropSearchDomain,
}

var ingressAnswered = rule.Rule{
	Reason: "ingress-answered",
	From:   needLookups,
	Signs: []evidence.Sign{{
		ID: "public-name-at-ingress", Phrases: []string{".traefik.default, not ", "valid for ingress.local, not "},
		Details: rule.Details(`, not (?P<name>(?:[\w-]+\.)*(?:letsencrypt\.org|github\.(?:com|io)|githubusercontent\.com|` +
			`google(?:apis)?\.com|` +
			`docker\.io|ghcr\.io|quay\.io|rancher\.(?:com|io)|cloudflare\.com|amazonaws\.com|gitlab\.com|grafana\.com))(?:[^\w.-]|$)`),
	}},
	Require:  []string{"name"},
	Now:      untilPassing(evidence.SweepDNS),
	Passed:   []rule.Ending{stopped},
	Severity: detector.Warning,
	Says:     "a pod that calls {{.name}} reaches an ingress controller instead, probably through a wildcard record in a search domain.",
	Said:     "a pod that called {{.name}} reached an ingress controller instead",
	Fixes:    dropSearchDomain,
}

func capturedNames(f *rule.Facts) []detector.Finding {
	failed := f.Tried(evidence.SweepDNS).Failed().Where(func(r evidence.SweepResult) bool { return r.CapturingDomain() != "" })
	if len(failed) == 0 {
		return nil
	}
	domains := lists.Map(failed, evidence.SweepResult.CapturingDomain)
	nodes := failed.Senders()
	return []detector.Finding{{
		Severity: detector.Error,
		Message: fmt.Sprintf("pods on %s inherit the search domain %s, which captures outside names before the real names are looked up.",
			say.Nodes(nodes...), say.List(say.Names(domains))),
		Objects: say.NodeRefs(nodes...), Evidence: failed.Quotes(), Fixes: f.On(nodes...).Advise(dropSearchDomain...),
	}}
}

var (
	pingStarted = evidence.Sign{
		ID: "ping-started", Phrases: []string{"PING "},
		Details: rule.Details(`PING (?:[\w-]+\.)*?(?P<site>[\w-]+\.[a-z]+) ?\((?P<address>[\d.]+)\)`),
	}
	podSearchList = evidence.Sign{
		ID: "pod-search-list", Phrases: []string{"svc.cluster.local cluster.local "},
		Details: rule.Details(`search (?:\S*cluster\.local )+(?P<domain>[\w.-]+)`),
	}
)

// namesWithOneAddress reads pings, which show only the name that was typed.
func namesWithOneAddress(f *rule.Facts) []detector.Finding {
	searches := slices.DeleteFunc(f.Find(podSearchList).With("domain"), func(msg message.Message) bool {
		return strings.HasSuffix(msg.Fields["domain"], "cluster.local") || isOneOf(msg.Fields["domain"], "nameserver", "options")
	})
	if len(searches) == 0 || f.Alarmed() {
		return nil
	}
	pings := f.Find(pingStarted)
	for _, address := range pings.Values("address") {
		same := pings.Where(func(msg message.Message) bool { return msg.Fields["address"] == address })
		if sites := same.Values("site"); len(sites) > 1 {
			return []detector.Finding{{
				Severity: detector.Warning,
				Message: fmt.Sprintf("%s resolve to one address, %s, in a pod that has the search domain %s.",
					say.List(sites), address, searches[0].Fields["domain"]),
				Evidence: append(same, searches[0]).Quotes(), Fixes: f.On().Advise(dropSearchDomain...),
			}}
		}
	}
	return nil
}

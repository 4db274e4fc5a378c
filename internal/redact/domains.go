package redact

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/k3repro/k3repro/internal/namemap"
)

// publicDomains are those that every cluster's logs and labels hold.
var publicDomains = strings.Fields(`k8s.io x-k8s.io kubernetes.io k3s.io rke2.io k3d.io k3repro.io
	cattle.io rancher.io rancher.com docker.io docker.com
	quay.io gcr.io ghcr.io github.com github.io githubusercontent.com gitlab.com golang.org google.com etcd.io coreos.com flannel.io coredns.io
	containerd.io projectcalico.org cilium.io tigera.io traefik.io longhorn.io metallb.io istio.io linkerd.io
	prometheus.io cert-manager.io uber.org amazonaws.com azure.com cloudflare.com cloudflare.net akadns.net edgekey.net edgesuite.net
	akamaized.net nsatc.net trafficmanager.net fastly.net mshome.net letsencrypt.org nip.io sslip.io debian.org
	ubuntu.com kernel.org example.com example.net example.org`)

var (
	// A word with one of usualEndings is a domain. So is one that ends in two letters, unless those are in fileEndings.
	usualEndings = strings.Fields(`com net org edu gov biz dev xyz cloud tech online
		local localdomain lan home corp internal intranet arpa test example`)
	fileEndings = strings.Fields("go sh py so md gz xz db js ko rs pl pb id ip")
	// programEndings are top-level domains that far more often end the names of files, units and fields.
	programEndings = strings.Fields("sh py so md id zip target network link name data host run map new save total")
	camelCase      = regexp.MustCompile(`[a-z][A-Z]`)

	hostKey = regexp.MustCompile(`(?:host|server|endpoint|domain|fqdn|registry|address|proxy)s?$`)
	sanKey  = regexp.MustCompile(`(?i)(?:tls|cert|extra)[-_]?sans?$`)
)

// publicSuffix returns a domain's ending that a registry runs, such as com or co.id, or "".
func publicSuffix(domain string) string {
	for {
		ending, isRegistry := publicsuffix.PublicSuffix(domain)
		if isRegistry {
			return ending
		}
		var hasMore bool
		if _, domain, hasMore = strings.Cut(ending, "."); !hasMore {
			return ""
		}
	}
}

// looksLikeDomain judges a word with a dot in free text, where most such words are files and fields.
func looksLikeDomain(token string) bool {
	last, lower := token[strings.LastIndexByte(token, '.')+1:], strings.ToLower(token)
	isCountry := len(last) == 2 && span(last, isLetter) == 2 && !slices.Contains(fileEndings, last)
	isUsual := isCountry || slices.Contains(usualEndings, last)
	switch {
	case isUsual && token == lower, strings.HasSuffix(lower, ".com"):
		return true
	case strings.Count(token, ".") < 2 || camelCase.MatchString(token) || !strings.HasSuffix(lower, last):
		return false
	}
	ending := publicSuffix(lower)
	isRegistered := ending != "" && !slices.Contains(programEndings, ending)
	return isUsual || isRegistered
}

// learnHostName learns a name that is certainly a host's, whatever its case and its ending.
func (n *names) learnHostName(host string) {
	n.learnLabels(host)
	n.learnDomain(strings.ToLower(host))
}

// learnLabels learns the words of a name, but not its public suffix. A domain of common words is learnt only if its ending
// cannot be a field's name.
func (n *names) learnLabels(name string) {
	name = strings.ToLower(name)
	ending := publicSuffix(name)
	n.learn(namemap.Other, strings.TrimSuffix(name, "."+ending))
	if slices.Contains([]string{"com", "net", "org", "io", "dev"}, ending) {
		n.learnDomain(name)
	}
}

// learnDomain learns a domain as a whole if all its words are common, as in fast-storage.com.
func (n *names) learnDomain(domain string) {
	ending := publicSuffix(domain)
	labels, isDomain := strings.CutSuffix(domain, "."+ending)
	if !isDomain || ending == "" || strings.HasSuffix(ending, "arpa") {
		return
	}
	label := labels[strings.LastIndexByte(labels, '.')+1:]
	owned := label + "." + ending
	isAllCommon := len(n.uncommonWords(label)) == 0
	if isAllCommon && isAlphanumeric(owned[0]) && !slices.Contains(publicDomains, owned) {
		n.learnt[owned] = namemap.Other
	}
}

// sanList tracks a list of a certificate's names: after --tls-san, in YAML or JSON, and in an x509 error.
type sanList struct {
	isOpen bool
	// wantsItem is set after the key and at the start of a line. Elsewhere an item needs a comma before it.
	wantsItem bool
}

func (l *sanList) startLine(line string) {
	item := strings.TrimLeft(line, " \t")
	l.isOpen = l.isOpen && (strings.HasPrefix(item, "- ") || strings.HasPrefix(item, `"`))
	l.wantsItem = true
}

// takes reports whether a token is an item of the list. It is called for each token, with the parts of the line up to and
// after its end.
func (l *sanList) takes(gap, token, upToEnd, rest string) bool {
	isKey := strings.HasPrefix(rest, `":`) || strings.HasPrefix(rest, `\":`) || strings.HasPrefix(rest, ": ")
	isExpected := l.wantsItem || strings.Contains(gap, ",")
	isItem := l.isOpen && isExpected && token[0] != '-' && !isKey && strings.Trim(gap, " \t\"',[:=*") == ""
	isSANKey := strings.ContainsAny(token[len(token)-1:], "nNsS") && sanKey.MatchString(token)
	startsList := isSANKey || strings.HasSuffix(upToEnd, "is valid for")
	l.isOpen, l.wantsItem = isItem || startsList, startsList
	return isItem
}

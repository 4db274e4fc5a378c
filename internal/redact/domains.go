package redact

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/k3repro/k3repro/internal/namemap"
)

// publicDomains are those that every cluster's logs and labels hold.
var publicDomains = strings.Fields(`k8s.io x-k8s.io kubernetes.io k3s.io rke2.io k3d.io k3repro.io cattle.io rancher.io rancher.com docker.io docker.com
	quay.io gcr.io ghcr.io github.com github.io githubusercontent.com gitlab.com golang.org google.com etcd.io coreos.com flannel.io coredns.io
	containerd.io projectcalico.org cilium.io tigera.io traefik.io longhorn.io metallb.io istio.io linkerd.io prometheus.io cert-manager.io uber.org
	amazonaws.com azure.com cloudflare.com cloudflare.net akadns.net edgekey.net edgesuite.net akamaized.net nsatc.net trafficmanager.net fastly.net
	mshome.net letsencrypt.org nip.io sslip.io debian.org ubuntu.com kernel.org example.com example.net example.org`)

var (
	// usualEndings make a domain of any word before them. So do any two letters, unless they end a file's name.
	usualEndings = strings.Fields("com net org edu gov biz dev xyz cloud tech online local localdomain lan home corp internal intranet arpa test example")
	fileEndings  = strings.Fields("go sh py so md gz xz db js ko rs pl pb id ip")
	// programEndings are registered, but end the names of files, units and fields far more often.
	programEndings = strings.Fields("sh py so md id zip target network link name data host run map new save total")
	camelCase      = regexp.MustCompile(`[a-z][A-Z]`)

	hostKey = regexp.MustCompile(`(?:host|server|endpoint|domain|fqdn|registry|address|proxy)s?$`)
	sanKey  = regexp.MustCompile(`(?i)(?:tls|cert|extra)[-_]?sans?$`)
)

// registeredEnding gives the end of a domain that nobody owns, such as com or co.id, or "".
func registeredEnding(domain string) string {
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

// looksLikeDomain is for a word with a dot in free text, where most such words are files and fields.
func looksLikeDomain(token string) bool {
	last, lower := token[strings.LastIndexByte(token, '.')+1:], strings.ToLower(token)
	isUsual := slices.Contains(usualEndings, last) || len(last) == 2 && span(last, isLetter) == 2 && !slices.Contains(fileEndings, last)
	switch {
	case isUsual && token == lower, strings.HasSuffix(lower, ".com"):
		return true
	case strings.Count(token, ".") < 2 || camelCase.MatchString(token) || !strings.HasSuffix(lower, last):
		return false
	}
	ending := registeredEnding(lower)
	return isUsual || ending != "" && !slices.Contains(programEndings, ending)
}

// learnHostName is for a place where only a host can stand, so capitals and endings say nothing against it.
func (n *names) learnHostName(host string) {
	n.learnLabels(host)
	n.learnDomain(strings.ToLower(host))
}

// learnLabels leaves a domain its ending. A domain of common words is taken only with an ending that no field has.
func (n *names) learnLabels(name string) {
	name = strings.ToLower(name)
	ending := registeredEnding(name)
	n.learn(namemap.Other, strings.TrimSuffix(name, "."+ending))
	if slices.Contains([]string{"com", "net", "org", "io", "dev"}, ending) {
		n.learnDomain(name)
	}
}

// learnDomain takes a domain whole where its words are common, as in fast-storage.com.
func (n *names) learnDomain(domain string) {
	ending := registeredEnding(domain)
	labels, isDomain := strings.CutSuffix(domain, "."+ending)
	if !isDomain || ending == "" || strings.HasSuffix(ending, "arpa") {
		return
	}
	label := labels[strings.LastIndexByte(labels, '.')+1:]
	owned := label + "." + ending
	isAllCommon := !slices.ContainsFunc(words.FindAllString(label, -1), func(word string) bool { return !n.isCommon(word) })
	if isAllCommon && isAlphanumeric(owned[0]) && !slices.Contains(publicDomains, owned) {
		n.learnt[owned] = namemap.Other
	}
}

// sanList follows the names of a certificate: after --tls-san, in a list of YAML or JSON, and in an error of x509.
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

// takes is given each token of a line, with the line up to its end and the rest.
func (l *sanList) takes(gap, token, upToEnd, rest string) bool {
	isKey := strings.HasPrefix(rest, `":`) || strings.HasPrefix(rest, `\":`) || strings.HasPrefix(rest, ": ")
	isItem := l.isOpen && token[0] != '-' && !isKey && strings.Trim(gap, " \t\"',[:=*") == "" && (l.wantsItem || strings.Contains(gap, ","))
	startsList := strings.HasSuffix(upToEnd, "is valid for") || strings.ContainsAny(token[len(token)-1:], "nNsS") && sanKey.MatchString(token)
	l.isOpen, l.wantsItem = isItem || startsList, startsList
	return isItem
}

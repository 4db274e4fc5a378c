package objects

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

type hostAlias struct {
	Hostnames []text `json:"hostnames"`
}

// reachesIndirectly reports whether the pod gets to a URL through a host alias or an HTTP proxy.
func (p pod) reachesIndirectly(address string) bool {
	server, err := url.Parse(address)
	if err != nil {
		return false
	}
	for _, alias := range p.Spec.HostAliases {
		if slices.Contains(alias.Hostnames, text(server.Hostname())) {
			return true
		}
	}
	// Only whether a proxy is set matters. Its address may be in a Secret.
	const someProxy = "proxy.invalid"
	var config httpproxy.Config
	for _, c := range p.Spec.Containers {
		for _, variable := range c.Env {
			if variable.Value == "" && variable.ValueFrom == nil {
				continue
			}
			switch strings.ToUpper(string(variable.Name)) {
			case "HTTP_PROXY":
				config.HTTPProxy = someProxy
			case "HTTPS_PROXY":
				config.HTTPSProxy = someProxy
			case "NO_PROXY":
				config.NoProxy = cmp.Or(config.NoProxy, string(variable.Value))
			}
		}
	}
	proxy, _ := config.ProxyFunc()(server)
	return proxy != nil
}

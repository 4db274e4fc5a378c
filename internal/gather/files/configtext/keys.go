package configtext

import (
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/pkg/evidence"
)

type configKey struct {
	origin evidence.SettingOrigin
	flag   string
}

// configKeys are read line by line, since files are pasted in part.
var configKeys = map[string]configKey{
	"cluster-cidr":                {evidence.FromK3sConfig, "cluster-cidr"},
	"service-cidr":                {evidence.FromK3sConfig, "service-cidr"},
	"flannel-backend":             {evidence.FromK3sConfig, "flannel-backend"},
	"node-ip":                     {evidence.FromK3sConfig, "node-ip"},
	"node-external-ip":            {evidence.FromK3sConfig, "node-external-ip"},
	"kube-controller-manager-arg": {evidence.FromK3sConfig, "kube-controller-manager-arg"},
	"podSubnet":                   {evidence.FromKubeadm, "cluster-cidr"},
	"serviceSubnet":               {evidence.FromKubeadm, "service-cidr"},
	"node-cidr-mask-size":         {evidence.FromKubeadm, "node-cidr-mask-size"},
	"clusterCIDR":                 {evidence.FromKubeProxy, "cluster-cidr"},
	// RKE's cluster.yml.
	"cluster_cidr":             {evidence.FromControllerManager, "cluster-cidr"},
	"service_cluster_ip_range": {evidence.FromControllerManager, "service-cidr"},
}

func (p *Parser) readConfigKey(line transcript.Line) bool {
	text, _, _ := strings.Cut(strings.TrimSpace(line.Text), " #")
	if item, isItem := strings.CutPrefix(text, "- "); isItem && p.listKey != "" {
		p.listItems = append(p.listItems, transcript.Unquote(item))
	} else {
		name, value, isEntry := strings.Cut(text, ":")
		name = strings.TrimSuffix(strings.Trim(name, `"`), "+")
		if _, known := configKeys[name]; !known || !isEntry {
			p.listKey = ""
			return false
		}
		p.listKey, p.listItems = name, splitList(value)
	}
	key := configKeys[p.listKey]
	if !p.apply(key.origin, p.node(), line.Source, objects.Flags{key.flag: p.listItems}, false) && len(p.listItems) > 0 {
		return key.flag == "kube-controller-manager-arg"
	}
	return true
}

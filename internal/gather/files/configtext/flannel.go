package configtext

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var (
	etcdKeyPattern = regexp.MustCompile(`^/[\w./-]*/(?:(network/config)|subnets/([\d.]+)-(\d+))(?:&\S*)?$`)
	flannelValue   = regexp.MustCompile(
		`"(Network|IPv6Network|SubnetLen|SubnetMin|SubnetMax|Backend|Type|Port|PublicIP)\\?" ?: *\\?"?([\w.:/-]*)`)
)

// flannelState says what the next values belong to.
type flannelState struct {
	inEtcd, inConfig bool
	// lease is the position of the last lease named, counting from 1.
	lease int
}

func etcdKey(word string) []string {
	mayBeKey := word[0] == '/' && (strings.Contains(word, "/subnets/") || strings.HasSuffix(word, "/config"))
	if !mayBeKey {
		return nil
	}
	return etcdKeyPattern.FindStringSubmatch(word)
}

func (p *Parser) store(source evidence.Source) *evidence.FlannelStore {
	if p.t.Evidence.FlannelStore == nil {
		p.t.Evidence.FlannelStore = &evidence.FlannelStore{Source: source}
		p.t.NoteFormat("flannel's etcd keys")
	}
	return p.t.Evidence.FlannelStore
}

// readFlannel reads etcdctl's output, v2 and v3, and net-conf.json.
func (p *Parser) readFlannel(line transcript.Line) bool {
	known := false
	for _, word := range line.Fields {
		if key := etcdKey(word); key != nil {
			known, p.flannel.inEtcd = true, true
			if subnet, err := netip.ParsePrefix(key[2] + "/" + key[3]); err == nil {
				p.nameLease(subnet, line.Source)
			}
		}
	}
	if !p.flannel.inConfig && !strings.Contains(line.Text, `Network`) && !strings.Contains(line.Text, `"PublicIP"`) {
		return known
	}
	values := flannelValue.FindAllStringSubmatch(line.Text, -1)
	// The end of flannel's configuration matters, because a CNI configuration often follows and has a type too.
	continuesConfig := p.flannel.inConfig && (values != nil || strings.HasPrefix(line.Fields[0], `"`))
	startsConfig := slices.ContainsFunc(values, func(value []string) bool { return value[1] == "Network" && strings.Contains(value[2], "/") })
	p.flannel.inConfig = startsConfig || continuesConfig
	for _, value := range values {
		switch {
		case value[1] == "PublicIP" && p.flannel.lease > 0:
			p.store(line.Source).Leases[p.flannel.lease-1].PublicIP, _ = netip.ParseAddr(value[2])
		case !p.flannel.inConfig:
			continue
		case p.flannel.inEtcd || p.t.Command.Mentions("etcdctl"):
			setStoreValue(p.store(line.Source), value[1], value[2])
		default:
			setConfigValue(p.setting(evidence.FromFlannel, p.node(), line.Source), value[1], value[2])
			p.t.NoteFormat("net-conf.json")
		}
		known = true
	}
	return known
}

func (p *Parser) nameLease(subnet netip.Prefix, source evidence.Source) {
	store := p.store(source)
	if p.leases[subnet] == 0 {
		store.Leases = append(store.Leases, evidence.FlannelLease{Source: source, Subnet: subnet})
		p.leases[subnet] = len(store.Leases)
	}
	p.flannel.lease = p.leases[subnet]
}

func setStoreValue(store *evidence.FlannelStore, key, value string) {
	switch key {
	case "Network":
		network, _ := netip.ParsePrefix(value)
		store.Network = network.Masked()
	case "SubnetLen":
		store.SubnetLen, _ = strconv.Atoi(value)
	case "SubnetMin":
		store.SubnetMin, _ = netip.ParseAddr(value)
	case "SubnetMax":
		store.SubnetMax, _ = netip.ParseAddr(value)
	}
}

func setConfigValue(setting *evidence.Setting, key, value string) {
	switch key {
	case "Network":
		setting.ClusterCIDRs = objects.Prefixes(value)
	case "IPv6Network":
		// k3s writes ::/0 for none.
		if value != "::/0" {
			ipv4 := slices.DeleteFunc(setting.ClusterCIDRs, func(network netip.Prefix) bool { return network.Addr().Is6() })
			setting.ClusterCIDRs = append(ipv4, objects.Prefixes(value)...)
		}
	case "Type":
		setting.FlannelBackend = strings.ToLower(value)
	case "Port":
		setting.FlannelPort, _ = strconv.Atoi(value)
	}
}

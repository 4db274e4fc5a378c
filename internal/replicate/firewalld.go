package replicate

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	firewalldTable  = "inet firewalld"
	firewalldFolder = "/etc/firewalld/"
	firewalldConf   = firewalldFolder + "firewalld.conf"
)

var (
	firewalldKinds    = setOf("zones policies services ipsets")
	firewalldElements = setOf(`zone policy service ipset port protocol source source-port destination interface forward masquerade
		forward-port icmp-block icmp-block-inversion icmp-type rule accept reject drop mark log limit entry option include
		ingress-zone egress-zone tcp-mss-clamp`)
	firewalldAttributes = setOf(`name target priority port protocol value address ipset family invert type set level
		to-port to-addr ipv4 ipv6 service`)
	// firewalldValues add to the vocabulary. The lab's firewalld has all the stockServices and stockZones.
	firewalldValues = setOf(`%%REJECT%% True False true false hash:ip hash:net hash:ip,port hash:net,port family maxelem hashsize inet6`)
	stockServices   = setOf(`ssh http https http3 cockpit dhcp dhcpv6 dhcpv6-client dns mdns llmnr ntp nfs nfs3 mountd rpc-bind samba
		samba-client ipp-client iscsi-target ceph ceph-mon wireguard openvpn ipsec zerotier bgp gre snmp smtp smtps ldap ldaps kerberos
		mysql postgresql redis grafana prometheus prometheus-node-exporter zabbix-agent nrpe docker-registry etcd-client etcd-server
		kube-api kube-apiserver kube-control-plane kube-control-plane-secure kube-controller-manager kube-controller-manager-secure
		kube-nodeport-services kube-scheduler kube-scheduler-secure kube-worker kubelet kubelet-readonly kubelet-worker`)
	stockZones = setOf("block dmz drop external home internal public trusted work ANY HOST")
	stockNames = map[string]map[string]bool{"services": stockServices, "zones": stockZones}
)

type xmlElement struct {
	XMLName    xml.Name
	Attributes []xml.Attr   `xml:",any,attr"`
	Children   []xmlElement `xml:",any"`
	Text       string       `xml:",chardata"`
}

// String returns the source's text, for the report of skipped lines.
func (e xmlElement) String() string {
	text := "<" + e.XMLName.Local
	for _, attribute := range e.Attributes {
		text += fmt.Sprintf(" %s=%q", attribute.Name.Local, attribute.Value)
	}
	text += ">" + strings.TrimSpace(e.Text)
	for _, child := range e.Children {
		text += child.String()
	}
	return text
}

// firewalldMap translates firewalld's files for the lab.
type firewalldMap struct {
	*hostMap
	// files are keyed by kind and name, as zones/public is.
	files map[string]evidence.ConfigFile
}

func inFirewalldTable(chain *evidence.Chain) bool { return chain.Table == firewalldTable }

func (c *firewallCopy) copyFirewalld(manager *evidence.FirewallManager) *managerCopy {
	text := firewalldMap{c.hostMap, map[string]evidence.ConfigFile{}}
	var conf evidence.ConfigFile
	var order []string
	for _, file := range manager.Files {
		switch kind, name := path.Base(path.Dir(file.Path)), path.Base(file.Path); {
		case name == "firewalld.conf":
			conf = file
		case firewalldKinds[kind]:
			// A file in /etc comes later, and takes the place of the distribution's.
			key := kind + "/" + strings.TrimSuffix(name, ".xml")
			text.files[key], order = file, lists.AppendNew(order, key)
		default:
			c.skip(file.Path, "firewalld's direct rules, which are loaded as other rules are")
		}
	}
	settings := settingsOf(conf)
	defaultZone := cmp.Or(settings["DefaultZone"], "public")
	// firewalld has no nft table if it uses its iptables backend. Its chains then look like any others.
	isUnseen := manager.Active && slices.Contains(c.host.Captured, evidence.CaptureNFTables) &&
		!slices.ContainsFunc(c.chains, inFirewalldTable)
	if isUnseen || settings["FirewallBackend"] == "iptables" || text.reference("zones", defaultZone) == nil {
		return nil
	}

	commands := c.copySettings(conf, firewalldConf, map[string]string{
		"FlushAllOnReload": "yes no", "CleanupOnExit": "yes no", "LogDenied": "off all unicast broadcast multicast",
	})
	commands = append(commands, "sed -i 's/^DefaultZone=.*/DefaultZone="+c.name(defaultZone)+"/' "+firewalldConf)
	for _, key := range order {
		lines := text.file(text.files[key])
		if lines == nil {
			return nil
		}
		kind, name, _ := strings.Cut(key, "/")
		commands = append(commands, writeFile(firewalldFolder+kind+"/"+text.reference(kind, name)[0]+".xml", lines))
	}
	commands = append(commands, c.labAccessInFirewalld()...)
	if zone := c.zoneOfUplink(); zone != defaultZone && text.reference("zones", zone) != nil {
		commands = append(commands, fmt.Sprintf("firewall-offline-cmd --quiet --zone=%s --change-interface=%s", c.name(zone), labUplink))
	}
	commands = append(commands, atBoot("firewalld", manager))
	if manager.Active {
		commands = append(commands, "systemctl start firewalld", "firewall-cmd --state")
	}
	c.differ("firewalld has the source's permanent configuration, without changes that were made only at run time. " +
		"It is version 1.3, whose reload also flushes the rules of Kubernetes.")
	owns := func(chain *evidence.Chain, _ *evidence.Rule) bool { return inFirewalldTable(chain) }
	return &managerCopy{commands: commands, owns: owns, flushes: manager.Active}
}

// zoneOfUplink reads the live rules, since NetworkManager puts devices in zones without writing firewalld's files.
func (c *firewallCopy) zoneOfUplink() string {
	isUplink := func(element evidence.Element) bool { return slices.Equal(element, evidence.Element{{Name: c.uplink}}) }
	namesUplink := func(match evidence.Match) bool {
		return isOfDevice(match) && slices.ContainsFunc(match.Elements, isUplink)
	}
	for _, chain := range c.chains {
		for _, rule := range chain.Rules {
			if inFirewalldTable(chain) && chain.Name == "filter_INPUT_ZONES" && slices.ContainsFunc(rule.Matches, namesUplink) {
				return strings.TrimPrefix(rule.Target, "filter_IN_")
			}
		}
	}
	return ""
}

// reference returns the lab's name of a zone, a policy, a service or a set, or nil if the lab will lack it.
func (t firewalldMap) reference(kind, name string) []string {
	if stockNames[kind][name] {
		return []string{name}
	}
	if _, isCopied := t.files[kind+"/"+name]; isCopied {
		return []string{t.name(name)}
	}
	return nil
}

// file returns nil for a file that cannot be parsed. It skips the children of the root that cannot be translated.
func (t firewalldMap) file(source evidence.ConfigFile) []string {
	var root xmlElement
	if err := xml.Unmarshal([]byte(textOf(source)), &root); err != nil {
		return nil
	}
	children := root.Children
	root.Children, root.Text = nil, ""
	opening, why := t.element(root)
	if why != "" {
		return nil
	}
	lines := []string{`<?xml version="1.0" encoding="utf-8"?>`, strings.TrimSuffix(opening[0], " />") + ">"}
	for _, child := range children {
		if name := child.XMLName.Local; name != "short" && name != "description" {
			copies, why := t.element(child)
			lines = append(lines, formatEach("  %s", copies)...)
			t.skip(child.String(), why)
		}
	}
	return append(lines, "</"+root.XMLName.Local+">")
}

// element returns one line, or several if one address becomes several.
func (t firewalldMap) element(e xmlElement) ([]string, skipReason) {
	name := e.XMLName.Local
	if !firewalldElements[name] {
		return nil, unknownWord
	}
	line := choices{{"<" + name}}
	isInverted := slices.ContainsFunc(e.Attributes, func(a xml.Attr) bool { return a.Name.Local == "invert" })
	for _, attribute := range e.Attributes {
		key := attribute.Name.Local
		if key == "prefix" || key == "version" {
			continue
		}
		values, why := t.attribute(name, key, attribute.Value)
		if invertsSeveral := isInverted && len(values) > 1; invertsSeveral || len(values) == 0 {
			return nil, why
		}
		line = append(line, formatEach(key+`="%s"`, values))
	}
	switch {
	case name == "entry":
		return choices{formatEach("<entry>%s</entry>", t.addresses(strings.TrimSpace(e.Text)))}.lines()
	case len(e.Children) == 0:
		return append(line, []string{"/>"}).lines()
	}
	line = append(line, []string{">"})
	for _, child := range e.Children {
		copies, why := t.element(child)
		if why != "" {
			return nil, why
		}
		line = append(line, copies)
	}
	return append(line, []string{"</" + name + ">"}).lines()
}

// attribute translates a value. The reason applies only if no value is returned.
func (t firewalldMap) attribute(element, key, value string) ([]string, skipReason) {
	switch {
	case !firewalldAttributes[key]:
	case key == "address" || key == "to-addr" || key == "ipv4" || key == "ipv6":
		return t.addresses(value), unknownAddress
	case key == "ipset":
		return t.reference("ipsets", value), unknownWord
	case key == "service", key == "name" && element == "service":
		return t.reference("services", value), unknownWord
	case key == "name" && strings.HasSuffix(element, "-zone"):
		return t.reference("zones", value), unknownWord
	case key == "name" && element == "interface":
		return []string{t.device(value)}, unknownWord
	case isSafeWord(value) || firewalldValues[value], element == "limit" && isSafeWord(strings.TrimRight(value, "smhd")):
		return []string{value}, unknownWord
	}
	return nil, unknownWord
}

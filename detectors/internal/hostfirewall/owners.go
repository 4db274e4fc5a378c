package hostfirewall

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// owner is a tool that loads rules. On a reload it would remove any rule that was added without it.
type owner struct {
	owns func(Drop) bool
	// A tool is either a manager, for which firewall.Accept writes the commands, or has commands of its own.
	manager  func(opening) detector.Manager
	commands func([]opening) []string
	// lacksAddress is set if those commands may have a placeholder for the user to fill in.
	lacksAddress func(opening) bool
	// summary takes the kinds of packet that are let through.
	summary, caution string
}

const nodesOnly = "The ports are opened only to the cluster's own addresses. Keep them closed to others."

// owners are asked in order, since fail2ban and Tailscale add their rules beside any other firewall.
var owners = []*owner{{
	owns: func(d Drop) bool { return fail2banJail(d) != "" }, commands: fail2banCommands,
	lacksAddress: func(o opening) bool {
		setsIgnoreIP := o.drop.Host.Manager(evidence.Fail2ban) != nil
		return !o.drop.Packet.From.IsValid() || setsIgnoreIP && !o.Peers.IsValid()
	},
	summary: "fail2ban has banned a node, which stops %s. Remove the ban, and add the nodes to ignoreip.",
	caution: "The node is banned again unless it is in ignoreip. `sudo grep Ban /var/log/fail2ban.log` shows when it was banned.",
}, {
	owns: OwnedByTailscale, commands: func([]opening) []string { return []string{"sudo tailscale set --netfilter-mode=nodivert"} },
	summary: "Tailscale's rule drops %s. Tell Tailscale not to send packets through its own rules. The setting is permanent.",
	caution: "Those rules also stop packets that pretend to come from the tailnet, and serve subnet routers and exit nodes. " +
		"Do not run this command on such a node, or where your own firewall would then close tailscale0.",
}, {
	owns: ownedByFirewalld, manager: firewalld,
	summary: "Allow %s in firewalld, now and permanently.",
	caution: "Do not run `firewall-cmd --reload`: it can flush the cluster's own rules. A trusted source reaches every port of the host.",
}, {
	owns:    ownedByUFW,
	manager: func(opening) detector.Manager { return detector.Manager{Name: evidence.UFW} },
	summary: "Allow %s in ufw. It keeps the rules after a reboot.", caution: nodesOnly,
}, {
	owns: func(d Drop) bool { return nftablesFile(d) != "" },
	manager: func(o opening) detector.Manager {
		const name = evidence.NFTablesService
		return detector.Manager{Name: name, File: nftablesFile(o.drop), Unread: o.drop.Host.Manager(name) == nil}
	},
	summary: "Allow %s, now and in the file that nftables.service loads at boot.",
	caution: "Do not restart or reload nftables.service: `flush ruleset` in its file also deletes the cluster's own rules.",
}, {
	owns:    func(d Drop) bool { return savedRules(d).File != "" },
	manager: func(o opening) detector.Manager { return savedRules(o.drop) },
	summary: "Allow %s, now and in the file of rules that is loaded at boot.",
	caution: "Do not save all the loaded rules: the file would then hold a stale copy of the cluster's own.",
}}

func (tool *owner) hasPlaceholder(o opening) bool {
	if tool.manager != nil {
		return !o.Peers.IsValid()
	}
	return tool.lacksAddress != nil && tool.lacksAddress(o)
}

// ownerOf returns nil for a rule that no known tool has loaded.
func ownerOf(d Drop) *owner {
	for _, tool := range owners {
		if tool.owns(d) {
			return tool
		}
	}
	return nil
}

func (w *Firewall) hasChain(names ...string) bool {
	return slices.ContainsFunc(w.Host.Firewall.Chains, func(chain evidence.Chain) bool { return slices.Contains(names, chain.Name) })
}

// OwnedByTailscale reports whether the packet meets Tailscale's rule against addresses in 100.64.0.0/10 that come from another device.
func OwnedByTailscale(d Drop) bool { return d.Chain.Name == "ts-input" }

// ownedByUFW leaves out before.rules and after.rules, which the command ufw does not change. A disabled ufw has no chains for the user.
func ownedByUFW(d Drop) bool {
	if d.Chain.Backend == evidence.NFTables || d.Table() != "filter" || !d.hasChain("ufw-user-input") {
		return false
	}
	return d.Rule == nil || strings.HasPrefix(d.Chain.Name, "ufw-user-") || strings.HasPrefix(d.Chain.Name, "ufw-reject-")
}

// ownedByFirewalld handles both of firewalld's backends. Zones do not filter what the host sends.
func ownedByFirewalld(d Drop) bool {
	if d.Direction == firewall.Outbound {
		return false
	}
	if d.Chain.Backend == evidence.NFTables {
		return d.Table() == "inet firewalld"
	}
	isFinalReject := d.Chain == d.Base && d.Rule != nil && d.Rule.Target == "REJECT" && len(firewall.Conditions(d.Rule)) == 0
	return d.hasChain("INPUT_ZONES", "INPUT_POLICIES") && (isFinalReject || zoneChain.MatchString(d.Chain.Name))
}

var zoneChain = regexp.MustCompile(`^(?:filter_)?(?:IN|FWD[IO]?)_([\w-]+)$`)

// firewalld trusts the pod and service ranges. It opens a node's ports in the zone that the packet is sent to.
func firewalld(o opening) detector.Manager {
	if o.OfPods {
		services := facts.FirstIPv4Range(clusterOf(o.drop.facts).Services)
		return detector.Manager{Name: evidence.Firewalld, Zone: "trusted", Services: services}
	}
	return detector.Manager{Name: evidence.Firewalld, Zone: zoneOf(o.drop)}
}

// zoneOf returns the zone that the packet is sent to, or "" for the default zone.
func zoneOf(d Drop) string {
	for _, name := range []string{"INPUT_ZONES_SOURCE", "INPUT_ZONES", "INPUT_POLICIES"} {
		for _, chain := range d.Host.Firewall.Chains {
			if strings.TrimPrefix(chain.Name, "filter_") != name || !strings.HasSuffix(chain.Table, d.Table()) {
				continue
			}
			for _, r := range chain.Rules {
				zone := zoneChain.FindStringSubmatch(r.Target)
				if zone != nil && !strings.HasPrefix(zone[1], "policy_") && d.Rules.Applies(&chain, &r, d.Packet) {
					return zone[1]
				}
			}
		}
	}
	return ""
}

// usualNFTablesFile is assumed to create the table "inet filter", if the host's firewall managers were not read.
const usualNFTablesFile = "/etc/nftables.conf"

// nftablesFile returns the file that nftables.service loads, if that makes the rule's table.
func nftablesFile(d Drop) string {
	if d.Chain.Backend != evidence.NFTables {
		return ""
	}
	if !slices.Contains(d.Host.Captured, evidence.CaptureManagers) && d.Table() == "inet filter" {
		return usualNFTablesFile
	}
	manager := d.Host.Manager(evidence.NFTablesService)
	// The family ip need not be written.
	makesTable := regexp.MustCompile(`\btable\s+(?:ip\s+)?` +
		strings.Join(strings.Fields(regexp.QuoteMeta(strings.TrimPrefix(d.Table(), "ip "))), `\s+`) + `\b`)
	hasTable := func(file evidence.ConfigFile) bool { return slices.ContainsFunc(file.Lines, makesTable.MatchString) }
	if manager == nil || !slices.ContainsFunc(manager.Files, hasTable) {
		return ""
	}
	return manager.Files[0].Path
}

// savedRules returns the service that loads the output of iptables-save at boot, if that holds the rule.
func savedRules(d Drop) detector.Manager {
	isTheRule := func(line string) bool {
		if d.Rule == nil {
			return strings.HasPrefix(line, ":"+d.Chain.Name+" DROP")
		}
		return strings.Contains(line, "-A "+d.Chain.Name+" ") && strings.Contains(line, "-j "+d.Rule.Target)
	}
	for _, name := range []evidence.ManagerName{evidence.NetfilterPersistent, evidence.IPTablesService} {
		manager := d.Host.Manager(name)
		if manager == nil || d.Chain.Backend == evidence.NFTables {
			continue
		}
		for _, file := range manager.Files {
			isIPv6 := strings.Contains(path.Base(file.Path), "6")
			if !isIPv6 && slices.Contains(file.Lines, "*"+d.Table()) && slices.ContainsFunc(file.Lines, isTheRule) {
				return detector.Manager{Name: name, File: file.Path}
			}
		}
	}
	return detector.Manager{}
}

// banList matches the chain or the set that holds a jail's bans.
var banList = regexp.MustCompile(`(?:^|--match-set )f2b-([\w-]+)|@addr-set-([\w-]+)`)

// fail2banJail returns the jail whose ban drops the packet, or "".
func fail2banJail(d Drop) string {
	if d.Rule == nil {
		return ""
	}
	for _, text := range []string{d.Rule.Quote.Text, d.Chain.Name} {
		if match := banList.FindStringSubmatch(text); match != nil {
			return match[1] + match[2]
		}
	}
	return ""
}

// fail2banCommands set ignoreip only if its current value was read, since the new value replaces it.
func fail2banCommands(all []opening) []string {
	first := all[0].drop
	commands := lists.Map(all, func(o opening) string {
		if !o.drop.Packet.From.IsValid() {
			return "sudo fail2ban-client unban NODE_ADDRESS"
		}
		return firewall.Sudo("fail2ban-client", "unban", o.drop.Packet.From.String())
	})
	manager, jail := first.Host.Manager(evidence.Fail2ban), fail2banJail(first)
	if manager == nil {
		return commands
	}
	ignored := ignoredBy(manager, jail)
	for _, o := range all {
		if peers := o.accept().Peers; !slices.Contains(ignored, peers) {
			ignored = append(ignored, peers)
		}
	}
	file := "/etc/fail2ban/jail.d/zz-cluster-" + jail + ".local"
	write := shellescape.QuoteCommand([]string{"printf", `%s\n`, "[" + jail + "]", "ignoreip = " + strings.Join(ignored, " ")})
	return append(commands, write+" | "+firewall.Sudo("tee", file), "sudo fail2ban-client reload")
}

// ignoredBy returns a jail's own ignoreip, or else the default one. A file that ends in .local overrides the others.
func ignoredBy(manager *evidence.FirewallManager, jail string) []string {
	bySection := map[string]string{}
	for _, isLocal := range []bool{false, true} {
		for _, file := range manager.Files {
			section := ""
			for _, line := range file.Lines {
				key, value, _ := strings.Cut(line, "=")
				if strings.HasPrefix(line, "[") {
					section = strings.Trim(line, "[] ")
				} else if strings.TrimSpace(key) == "ignoreip" && strings.HasSuffix(file.Path, ".local") == isLocal {
					bySection[section] = value
				}
			}
		}
	}
	return strings.Fields(cmp.Or(bySection[jail], bySection["DEFAULT"]))
}

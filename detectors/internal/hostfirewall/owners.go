package hostfirewall

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// owner is a tool that loads rules. On a reload it would remove any rule that was added without it.
type owner struct {
	owns     func(Drop) bool
	commands func([]opening) []string
	// summary takes the kinds of packet that are let through.
	summary, caution string
}

const nodesOnly = "The ports are opened only to the cluster's own addresses. Keep them closed to others."

// owners are asked in order, since fail2ban and Tailscale add their rules beside any other firewall.
var owners = []*owner{{
	owns: func(d Drop) bool { return fail2banJail(d) != "" }, commands: fail2banCommands,
	summary: "fail2ban has banned a node, which stops %s. Remove the ban, and add the nodes to ignoreip.",
	caution: "The node is banned again unless it is in ignoreip. `sudo grep Ban /var/log/fail2ban.log` shows when it was banned.",
}, {
	owns: OwnedByTailscale, commands: func([]opening) []string { return []string{"sudo tailscale set --netfilter-mode=nodivert"} },
	summary: "Tailscale's rule drops %s. Tell Tailscale not to send packets through its own rules. The setting is permanent.",
	caution: "Those rules also stop packets that pretend to come from the tailnet, and serve subnet routers and exit nodes. " +
		"Do not run this command on such a node, or where your own firewall would then close tailscale0.",
}, {
	owns: ownedByFirewalld, commands: firewalldCommands,
	summary: "Allow %s in firewalld, now and permanently.",
	caution: "Do not run `firewall-cmd --reload`: it can flush the cluster's own rules. A trusted source reaches every port of the host.",
}, {
	owns: ownedByUFW, commands: each(ufwCommand),
	summary: "Allow %s in ufw. It keeps the rules after a reboot.", caution: nodesOnly,
}, {
	owns: func(d Drop) bool { return nftablesFile(d) != "" }, commands: each(nftablesCommand),
	summary: "Allow %s, now and in the file that nftables.service loads at boot.",
	caution: "Do not restart or reload nftables.service: `flush ruleset` in its file also deletes the cluster's own rules.",
}, {
	owns: func(d Drop) bool { return savedRulesFile(d) != "" }, commands: each(savedRulesCommand),
	summary: "Allow %s, now and in the file of rules that is loaded at boot.",
	caution: "Do not save all the loaded rules: the file would then hold a stale copy of the cluster's own.",
}}

func each(command func(opening) string) func([]opening) []string {
	return func(all []opening) []string { return lists.Map(all, command) }
}

// ownerOf returns nil for a rule that no known tool has loaded.
func ownerOf(d Drop) *owner {
	if at := slices.IndexFunc(owners, func(tool *owner) bool { return tool.owns(d) }); at >= 0 {
		return owners[at]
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

func ufwCommand(o opening) string {
	words := []string{"ufw"}
	if o.Direction == firewall.Forwarded {
		words = append(words, "route")
	}
	// ufw takes the first rule that matches, and appends new ones.
	if strings.HasPrefix(o.Chain.Name, "ufw-user-") {
		words = append(words, "prepend")
	}
	if words = append(words, "allow"); o.Direction == firewall.Outbound {
		words = append(words, "out")
	}
	if o.toPeers {
		words = append(words, "to", o.network())
	} else {
		words = append(words, "from", o.network(), "to", "any")
	}
	if o.port > 0 {
		words = append(words, "port", strconv.Itoa(o.port), "proto", o.Packet.Protocol)
	}
	return sudo(words...)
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

// firewalldCommands makes each change in the permanent and the running configuration, so that no reload is needed.
func firewalldCommands(all []opening) []string {
	var commands []string
	for _, o := range all {
		var change []string
		if o.ofPods {
			change = []string{"--zone=trusted", "--add-source=" + o.network()}
			if services := firstIPv4(clusterOf(o.facts).Services); services.IsValid() {
				change = append(change, "--add-source="+services.String())
			}
		} else {
			change = append(zoneOf(o.Drop), "--add-rich-rule", richRule(o))
		}
		commands = append(commands,
			sudo(append([]string{"firewall-cmd", "--permanent"}, change...)...), sudo(append([]string{"firewall-cmd"}, change...)...))
	}
	return commands
}

func richRule(o opening) string {
	priority := ""
	// A zone's deny rules come before its ordinary allow rules.
	if strings.HasSuffix(o.Chain.Name, "_deny") || strings.HasSuffix(o.Chain.Name, "_pre") {
		priority = " priority=-32768"
	}
	return fmt.Sprintf("rule%s family=ipv4 source address=%s port port=%d protocol=%s accept",
		priority, o.network(), o.port, o.Packet.Protocol)
}

// zoneOf returns the flag for the zone that the packet is sent to, or none for the default zone.
func zoneOf(d Drop) []string {
	for _, name := range []string{"INPUT_ZONES_SOURCE", "INPUT_ZONES", "INPUT_POLICIES"} {
		for i := range d.Host.Firewall.Chains {
			chain := &d.Host.Firewall.Chains[i]
			if strings.TrimPrefix(chain.Name, "filter_") != name || !strings.HasSuffix(chain.Table, d.Table()) {
				continue
			}
			for j := range chain.Rules {
				zone := zoneChain.FindStringSubmatch(chain.Rules[j].Target)
				if zone != nil && !strings.HasPrefix(zone[1], "policy_") && d.Rules.Applies(chain, &chain.Rules[j], d.Packet) {
					return []string{"--zone=" + zone[1]}
				}
			}
		}
	}
	return nil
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
	if manager == nil || !slices.ContainsFunc(manager.Files, func(file evidence.ConfigFile) bool {
		return slices.ContainsFunc(file.Lines, makesTable.MatchString)
	}) {
		return ""
	}
	return manager.Files[0].Path
}

// nftablesCommand changes the file only once nft has taken the rule, since one bad line would keep the whole firewall from loading.
func nftablesCommand(o opening) string {
	command, file := plainCommand(o), shellescape.Quote(nftablesFile(o.Drop))
	if o.Host.Manager(evidence.NFTablesService) == nil {
		command += " && " + sudo("grep", "-q", "table "+o.Table()) + " " + file
	}
	return command + ` && printf '\n%s\n' ` + shellescape.Quote(strings.Join(nftRule(o), " ")) + " | sudo tee -a " + file
}

// savedRulesFile returns the output of iptables-save that a service loads at boot, if that holds the rule.
func savedRulesFile(d Drop) string {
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
				return file.Path
			}
		}
	}
	return ""
}

// savedRulesCommand puts the loaded rule just before the blamed one, and so after the rules of network policies.
// At boot it may go first, since the cluster's rules are added above it later.
func savedRulesCommand(o opening) string {
	place := []string{"-I", o.Base.Name}
	switch {
	case o.Rule == nil:
		place[0] = "-A"
	case o.Direction == firewall.Forwarded && o.Chain == o.Base:
		place = append(place, strconv.Itoa(o.Culprit().Rule.Position))
	}
	edit := fmt.Sprintf(`/^\*%s/,/^COMMIT/ s|^COMMIT|-I %s %s\nCOMMIT|`, o.Table(), o.Base.Name, strings.Join(iptablesRule(o), " "))
	return iptablesCommand(o, place...) + " && " + sudo("sed", "-i", edit, savedRulesFile(o.Drop))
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
	first := all[0]
	commands := lists.Map(all, func(o opening) string {
		if !o.Packet.From.IsValid() {
			return "sudo fail2ban-client unban NODE_ADDRESS"
		}
		return sudo("fail2ban-client", "unban", o.Packet.From.String())
	})
	manager, jail := first.Host.Manager(evidence.Fail2ban), fail2banJail(first.Drop)
	if manager == nil {
		return commands
	}
	ignored := ignoredBy(manager, jail)
	for _, o := range all {
		if !slices.Contains(ignored, o.network()) {
			ignored = append(ignored, o.network())
		}
	}
	file := "/etc/fail2ban/jail.d/zz-cluster-" + jail + ".local"
	write := shellescape.QuoteCommand([]string{"printf", `%s\n`, "[" + jail + "]", "ignoreip = " + strings.Join(ignored, " ")})
	return append(commands, write+" | "+sudo("tee", file), "sudo fail2ban-client reload")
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

package firewall

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Accept writes the commands for an opening. They take every name and address from its own fields, so that a replica can give others.
type Accept struct {
	detector.Opening
	Table, Chain, Zone, File string
	// Peers and Services are written without quotes.
	Peers, Services string
}

// AcceptOf uses the host's own names and addresses, and a placeholder for peers that are not known.
func AcceptOf(o detector.Opening) Accept {
	a := Accept{Opening: o, Table: cmp.Or(o.Chain.Table, "filter"), Chain: o.Chain.Chain, Zone: o.Manager.Zone, File: o.Manager.File}
	switch {
	case o.Peers.IsValid():
		a.Peers = o.Peers.String()
	case o.OfPods:
		a.Peers = "POD_NETWORK"
	default:
		a.Peers = "NODE_NETWORK"
	}
	if o.Manager.Services.IsValid() {
		a.Services = o.Manager.Services.String()
	}
	return a
}

// Commands are those of the opening's manager. Without a manager, they change only the rules that are loaded now.
func (a Accept) Commands() []string {
	switch {
	case a.Manager.Name == evidence.Firewalld:
		// Both configurations are changed, so that no reload is needed.
		return []string{"sudo firewall-cmd --permanent " + a.firewalldFlags(), "sudo firewall-cmd " + a.firewalldFlags()}
	case a.Manager.Name == evidence.UFW:
		return []string{a.ufwCommand()}
	case a.Rule.Backend == evidence.NFTables:
		return []string{a.nftCommand()}
	case a.File != "":
		return []string{a.savedRulesCommand()}
	}
	return []string{a.iptablesCommand("-I", a.Chain)}
}

// Sudo quotes the words of a command that needs root.
func Sudo(words ...string) string { return "sudo " + shellescape.QuoteCommand(words) }

func (a Accept) ufwCommand() string {
	command := "sudo ufw"
	if a.Forwarded {
		command += " route"
	}
	// ufw takes the first rule that matches, and appends new ones.
	if strings.HasPrefix(a.Rule.Chain, "ufw-user-") {
		command += " prepend"
	}
	switch {
	case !a.Outbound:
		command += " allow from " + a.Peers + " to any"
	case a.Forwarded:
		command += " allow to " + a.Peers
	default:
		command += " allow out to " + a.Peers
	}
	if a.Port > 0 {
		command += fmt.Sprintf(" port %d proto %s", a.Port, a.Protocol)
	}
	return command
}

func (a Accept) firewalldFlags() string {
	zone, priority := "", ""
	if a.Zone != "" {
		zone = shellescape.Quote("--zone="+a.Zone) + " "
	}
	if a.OfPods {
		flags := zone + "--add-source=" + a.Peers
		if a.Services != "" {
			flags += " --add-source=" + a.Services
		}
		return flags
	}
	// A zone's deny rules come before its ordinary allow rules.
	if strings.HasSuffix(a.Rule.Chain, "_deny") || strings.HasSuffix(a.Rule.Chain, "_pre") {
		priority = " priority=-32768"
	}
	return fmt.Sprintf("%s--add-rich-rule 'rule%s family=ipv4 source address=%s port port=%d protocol=%s accept'",
		zone, priority, a.Peers, a.Port, a.Protocol)
}

// NFTStatement inserts the rule, as a line of a file for nft.
func (a Accept) NFTStatement() string {
	return fmt.Sprintf("insert rule %s %s %s", a.Table, a.Chain, a.nftRule())
}

func (a Accept) nftRule() string {
	rule := "ip saddr " + a.Peers
	if a.Outbound {
		rule = "ip daddr " + a.Peers
	}
	if a.Port > 0 {
		rule += fmt.Sprintf(" %s dport %d", a.Protocol, a.Port)
	}
	return rule + " accept"
}

// nftCommand changes the file only once nft has taken the rule, since one bad line would keep the whole firewall from loading.
func (a Accept) nftCommand() string {
	command := "sudo nft insert rule " + shellescape.QuoteCommand(append(strings.Fields(a.Table), a.Chain)) + " " + a.nftRule()
	if a.File == "" {
		return command
	}
	if a.Manager.Unread {
		command += " && " + Sudo("grep", "-q", "table "+a.Table, a.File)
	}
	return command + ` && printf '\n%s\n' ` + shellescape.Quote(a.NFTStatement()) + " | " + Sudo("tee", "-a", a.File)
}

// IPTablesRule is what follows the chain in a command of iptables.
func (a Accept) IPTablesRule() string {
	rule := "-s " + a.Peers
	if a.Outbound {
		rule = "-d " + a.Peers
	}
	if a.Port > 0 {
		rule = fmt.Sprintf("-p %s --dport %d %s", a.Protocol, a.Port, rule)
	}
	return rule + " -j ACCEPT"
}

func (a Accept) iptablesCommand(place ...string) string {
	program := "iptables"
	if a.Rule.Backend == evidence.IPTablesLegacy {
		program = "iptables-legacy"
	}
	return Sudo(append([]string{program, "-t", a.Table}, place...)...) + " " + a.IPTablesRule()
}

// savedRulesCommand puts the loaded rule just before the blamed one, and so after the rules of network policies.
// At boot it may go first, since the cluster's rules are added above it later.
func (a Accept) savedRulesCommand() string {
	place := []string{"-I", a.Chain}
	switch {
	case a.Rule.Position == 0:
		place[0] = "-A"
	case a.Forwarded && a.Rule.Chain == a.Opening.Chain.Chain:
		place = append(place, strconv.Itoa(a.Rule.Position))
	}
	edit := fmt.Sprintf(`/^\*%s/,/^COMMIT/ s|^COMMIT|-I %s %s\nCOMMIT|`, a.Table, a.Chain, a.IPTablesRule())
	return a.iptablesCommand(place...) + " && " + Sudo("sed", "-i", edit, a.File)
}

package replicate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const sshPort = 22

// acceptRule is a rule that the replica adds at the start of a base chain.
type acceptRule struct {
	base *evidence.Chain
	// peer is the lab's word for the opening's Peers.
	peer string
	detector.Opening
}

// inLab gives the rule the lab's names for its table and its chain.
func (c *firewallCopy) inLab(r acceptRule) firewall.Accept {
	table := tableOf(r.base)
	if r.base.Backend == evidence.NFTables {
		table = c.nftTable(r.base.Table)
	}
	return firewall.Accept{Opening: r.Opening, Table: table, Chain: c.name(r.base.Name), Peers: r.peer}
}

// command returns the command that inserts the rule into the running firewall.
func (c *firewallCopy) command(r acceptRule) string {
	a := c.inLab(r)
	if r.base.Backend == evidence.NFTables {
		return "nft " + a.NFTStatement()
	}
	return fmt.Sprintf("iptables -w -t %s -I %s %s", a.Table, a.Chain, a.IPTablesRule())
}

// findLabAccess finds the connections that the lab itself needs and that the copied rules may drop.
// It opens nothing for pods, because their traffic may be the fault.
func (c *firewallCopy) findLabAccess() {
	link := firewall.Links(c.labMap.ev, c.host)[0]
	need := func(packet firewall.Packet, peer, purpose string) {
		if verdict := c.index.Evaluate(packet); verdict.Outcome != firewall.Accepted && slices.Contains(c.chains, verdict.Base) {
			opening := detector.Opening{Outbound: packet.Direction == firewall.Outbound, Protocol: "tcp", Port: packet.Port}
			c.labAccess = append(c.labAccess, acceptRule{verdict.Base, peer, opening})
			c.differ("On %s, an added rule %s, which the source's rules may forbid.", c.node, purpose)
		}
	}
	fromOutside := func(port int) firewall.Packet {
		packet := link.TCP(firewall.Inbound, port)
		packet.From = placeholders.Addr().Next()
		return packet
	}
	if c.node == scenario.Server {
		need(link.API(firewall.Inbound), labNetwork, "lets the other nodes reach the API")
	} else {
		need(link.API(firewall.Outbound), labNetwork, "lets it reach the API")
	}
	if strings.HasPrefix(string(c.node), "server") {
		need(fromOutside(k3s.APIPort), addressOf(scenario.Operator), "lets k3repro reach the API")
	}
	if isCaptured(*c.host) {
		need(fromOutside(sshPort), labNetwork, "lets Ansible log in from the lab's network")
	}
}

// labAccessInFirewalld writes the lab's rules as a policy, which firewalld applies before every zone.
func (c *firewallCopy) labAccessInFirewalld() []string {
	const format = `  <rule family="ipv4"><source address="%s"/><port port="%d" protocol="tcp"/><accept/></rule>`
	var rules []string
	for _, r := range c.labAccess {
		if inFirewalldTable(r.base) && !r.Outbound {
			rules = append(rules, fmt.Sprintf(format, r.peer, r.Port))
		}
	}
	if len(rules) == 0 {
		return nil
	}
	start := []string{`<policy priority="-32000" target="CONTINUE">`, `  <ingress-zone name="ANY"/>`, `  <egress-zone name="HOST"/>`}
	return []string{writeFile(firewalldFolder+"policies/k3repro.xml", slices.Concat(start, rules, []string{"</policy>"}))}
}

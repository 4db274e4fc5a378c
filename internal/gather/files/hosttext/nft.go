package hosttext

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const formatNFT = "nft rules"

var (
	ipv4Families  = []string{"ip", "inet", "netdev"}
	otherFamilies = []string{"ip6", "arp", "bridge"}
	nftPriorities = map[string]int{"raw": -300, "mangle": -150, "dstnat": -100, "filter": 0, "security": 50, "srcnat": 100}
	nftHook       = regexp.MustCompile(`^type (\w+) hook (\w+)(?: device "?([\w.-]+)"?| (devices) = \{.*\})?` +
		` priority ([a-z]*) ?([+-]?) ?(\d*)`)
	nftPolicy = regexp.MustCompile(`^(?:type .*; ?)?policy (accept|drop)`)
)

// nftPlace is the parser's position in a ruleset.
type nftPlace struct {
	// table is the family and the name, such as "inet filter".
	table string
	// kind and name are those of the open object, such as a chain or a set.
	kind, name string
	// skipped means that the table is dormant, or sees none of the host's IPv4 traffic.
	skipped bool
	// setType says what the open set holds.
	setType string
	// device is the one that the open chain is attached to, or "*" for a list of them.
	device string
	// unclosed is a statement whose list goes on in the next line.
	unclosed *transcript.Line
}

func isNFTTable(f []string) bool {
	return len(f) > 3 && f[0] == "table" && f[3] == "{" && (slices.Contains(ipv4Families, f[1]) || slices.Contains(otherFamilies, f[1]))
}

func isNFTChain(f []string) bool { return f[0] == "chain" && wordAt(f, 2) == "{" }

func startsNFTLine(line transcript.Line) bool {
	f := line.Fields
	isHook := f[0] == "type" && wordAt(f, 2) == "hook"
	isStatement := line.Text[0] <= ' ' && startsNFTStatement(f[0])
	return isHook || isStatement || isNFTTable(f) || isNFTChain(f)
}

// readNFT reads nft list ruleset, and files written in its style.
func (p *Parser) readNFT(line transcript.Line) bool {
	at, f := &p.nft, line.Fields
	switch {
	case isNFTTable(f):
		*at = nftPlace{table: f[1] + " " + f[2], skipped: slices.Contains(otherFamilies, f[1])}
		p.blockFor(formatNFT, at.table).firewall()
	case isNFTChain(f):
		// An excerpt may leave the table out.
		*at = nftPlace{table: cmp.Or(at.table, "inet filter"), kind: "chain", name: f[1], skipped: at.skipped}
		if !at.skipped {
			p.nftChain(line)
		}
	case at.table == "":
		return false
	case at.unclosed != nil:
		whole := *at.unclosed
		whole.Text += " " + strings.TrimSpace(line.Text)
		p.readNFTStatement(whole)
	case f[0] == "}" && at.kind == "":
		*at = nftPlace{}
	case f[0] == "}":
		at.kind = ""
	case line.Text[0] > ' ' && !startsNFTStatement(f[0]):
		// The ruleset was cut, and other text follows.
		return false
	case at.kind == "" && slices.Contains(f, "{"):
		// A brace that stands alone has no name after it.
		at.kind, at.name, at.setType = f[0], wordAt(f, 1), ""
	case at.kind == "":
		if f[0] == "flags" && strings.Contains(line.Text, "dormant") {
			at.skipped = true
		}
	default:
		p.readNFTStatement(line)
	}
	return true
}

func (p *Parser) nftChain(line transcript.Line) *evidence.Chain {
	return p.blockFor(formatNFT, "").chain(line, evidence.NFTables, p.nft.table, p.nft.name)
}

// longestNFTStatement bounds the joining of a list's lines, which takes quadratic time.
const longestNFTStatement = 1 << 18

func (p *Parser) readNFTStatement(line transcript.Line) {
	at := &p.nft
	at.unclosed = nil
	if isOpen := strings.Count(line.Text, "{") > strings.Count(line.Text, "}"); isOpen {
		if len(line.Text) > longestNFTStatement {
			line.Text = line.Text[:strings.IndexByte(line.Text, '{')] + "{ $unread,"
		}
		at.unclosed = &line
		return
	}
	text := strings.TrimSpace(line.Text)
	switch {
	case at.skipped || text[0] == '#':
	case at.kind == "set":
		p.readNFTSet(line, text)
	case at.kind != "chain" || strings.HasPrefix(text, "comment "):
	case strings.HasPrefix(text, "type ") || strings.HasPrefix(text, "policy "):
		p.readNFTHook(p.nftChain(line), text)
	default:
		chain := p.nftChain(line)
		for _, rule := range parseNFTRule(quoteOf(line), text) {
			p.narrowToDevice(&rule, chain.Hook)
			chain.Rules = append(chain.Rules, rule)
		}
	}
}

func (p *Parser) readNFTHook(chain *evidence.Chain, text string) {
	if hook := nftHook.FindStringSubmatch(text); hook != nil && hook[1] != "nat" {
		offset, _ := strconv.Atoi(hook[6] + hook[7])
		chain.Hook, chain.Priority = hook[2], nftPriorities[hook[5]]+offset
		p.nft.device = hook[3]
		if hook[4] != "" {
			p.nft.device = "*"
		}
	}
	// The policy of a chain that is attached to one device does not apply to all traffic.
	if policy := nftPolicy.FindStringSubmatch(text); policy != nil && p.nft.device == "" {
		chain.Policy = strings.ToUpper(policy[1])
	}
}

func (p *Parser) narrowToDevice(rule *evidence.Rule, hook string) {
	switch device := p.nft.device; {
	case device == "":
	case device == "*":
		addUnmodelled(rule)
	case hook == "egress":
		rule.Out = device
	default:
		rule.In = device
	}
}

func (p *Parser) readNFTSet(line transcript.Line, text string) {
	firewall := p.blockFor(formatNFT, "").firewall()
	if strings.HasPrefix(text, "type") {
		p.nft.setType = text
		firewall.Sets = append(firewall.Sets, evidence.Set{Source: line.Source, Table: p.nft.table, Name: p.nft.name})
	}
	list, isList := strings.CutPrefix(text, "elements = ")
	if !isList || p.nft.setType == "" || len(firewall.Sets) == 0 {
		return
	}
	set := &firewall.Sets[len(firewall.Sets)-1]
	holdsNames := strings.Contains(p.nft.setType, "ifname") || strings.Contains(p.nft.setType, "proto")
	for _, item := range nftItems(list) {
		var element evidence.Element
		for _, part := range nftParts(item) {
			value := parseSetValue(part)
			isName := value.High == 0 && !value.First.IsValid()
			isModelledName := holdsNames && part[0] != '$'
			element = append(element, value)
			if isName && !isModelledName {
				set.Unread = true
			}
		}
		set.Elements = append(set.Elements, element)
	}
}

// nftItems splits a list, with or without braces.
func nftItems(list string) []string {
	items := lists.Map(strings.Split(strings.Trim(list, "{}; "), ","), strings.TrimSpace)
	return lists.Filter(items, func(item string) bool { return item != "" })
}

// nftParts splits a concatenation, and drops what follows it, such as a timeout.
func nftParts(item string) []string {
	var parts []string
	for part := range strings.SplitSeq(item, " . ") {
		if words := strings.Fields(part); len(words) > 0 {
			parts = append(parts, words[0])
		}
	}
	return parts
}

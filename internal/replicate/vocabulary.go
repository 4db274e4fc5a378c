package replicate

import (
	"regexp"
	"strings"
)

// vocabulary holds every word that may be copied from a source's rules. None can identify the source.
var vocabulary = setOf(
	// Verdicts, tables and hooks
	`accept drop reject return log mark masquerade snat dnat redirect notrack tcpmss connmark ct jump goto continue
	filter nat mangle raw security route input output forward prerouting postrouting ingress egress srcnat dstnat`,
	// Protocols and their fields
	`ip ip6 ipv4 ipv6 inet netdev tcp udp udplite sctp dccp icmp icmp6 icmpv6 icmpx igmp esp ah gre ipip ipencap vrrp ospf all any th
	saddr daddr sport dport sports dports port ports src dst source destination protocol proto l4proto nfproto length hoplimit ttl
	syn ack fin rst psh urg none flags option maxseg size mss clamp pmtu rt mtu code frag off
	echo request reply unreachable unreach time exceeded parameter problem packet too big host net admin prohibited addr no quench
	nd mld mld2 router neighbor advert advertisement solicit solicitation listener query report done reduction timestamp reset`,
	// Matches and statements
	`conntrack state ctstate status new established related invalid untracked multiport addrtype type local unicast broadcast multicast
	anycast pkttype pkt limit burst rate over second sec minute min hour day packets bytes kbytes mbytes recent set update rcheck remove
	seconds hitcount rttl rsource rdest mask xmark nfmask ctmask save restore statistic mode random fully nth every probability persistent
	physdev is bridged connlimit above upto hashlimit srcip dstip rpfilter invert match with to from level info warn notice debug
	meta fib iif oif iifname oifname iiftype missing exists counter count vmap and or eq ne original direction dir ipsec pol`,
	// nft's own structure
	`table chain map define add insert delete flush ruleset rule element elements hook priority policy device typeof
	interval timeout expires dynamic constant auto merge service ifname verdict`,
	// The names that tools give to chains, sets and zones
	`ufw ufw6 before after user logging skip track not allow deny in out firewalld zones zone policies pre post fwd fwdi fwdo direct
	public trusted internal external dmz home work block docker isolation stage bridge ts f2b addrset sshd recidive default main`,
	// The services that rules name
	`ssh openssh http https domain bootps bootpc ntp smtp`,
	// ufw's sysctls
	`conf redirects send ignore broadcasts bogus error responses martians rp forwarding syncookies sack`,
)

func setOf(texts ...string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(strings.Join(texts, " ")) {
		set[word] = true
	}
	return set
}

var (
	// amount matches numbers, marks, probabilities and spans of time.
	amount         = regexp.MustCompile(`^(\d{1,6}|0x[0-9a-f]{1,8}|0\.\d{1,12}|(\d{1,5}(d|h|ms|m|s))+)$`)
	safeCharacters = regexp.MustCompile(`^[A-Za-z0-9,:/_=.-]+$`)
	// twoNumbers in a name may be part of an address, as in allow_203_0_113_7.
	twoNumbers  = regexp.MustCompile(`[_-]\d+[_-](.*[_-])?\d`)
	namePattern = regexp.MustCompile(`^[A-Za-z][\w-]{0,60}$`)
)

// isSafeWord reports whether a word is made of the vocabulary and of numbers, as --dport, 8000:9000 and icmp-host-prohibited are.
func isSafeWord(word string) bool {
	for part := range strings.FieldsFuncSeq(strings.ToLower(word), func(r rune) bool { return strings.ContainsRune(",:/_=-", r) }) {
		if !vocabulary[part] && !amount.MatchString(part) {
			return false
		}
	}
	return safeCharacters.MatchString(word)
}

// skipReason says why a rule is not copied. It is empty for a rule that is copied.
type skipReason string

const (
	unknownWord     skipReason = "a match, a target or a name that replicate does not know"
	unknownAddress  skipReason = "addresses that have no counterpart in the lab"
	unknownListener skipReason = "it sends packets on to a program that the lab lacks"
	notConfigured   skipReason = "the rule is loaded, but is not in its manager's files"
	unknownHook     skipReason = "an nft chain for NAT, or for a device that the lab lacks"
)

// choices holds the alternatives for each word of a line, since one address of the source may become several in the lab.
type choices [][]string

// mostLines limits how many lines one line of the source becomes.
const mostLines = 64

func (c choices) lines() ([]string, skipReason) { return c.joined(" ") }

// joined returns one line for each combination of alternatives.
func (c choices) joined(separator string) ([]string, skipReason) {
	lines := []string{""}
	for _, words := range c {
		var longer []string
		for _, line := range lines {
			for _, word := range words {
				longer = append(longer, strings.TrimPrefix(line+separator+word, separator))
			}
		}
		if len(longer) == 0 || len(longer) > mostLines {
			return nil, unknownAddress
		}
		lines = longer
	}
	return lines, ""
}

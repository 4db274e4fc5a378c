package replicate

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const nftablesConf = "/etc/nftables.conf"

var (
	nftToken    = regexp.MustCompile(`"[^"]*"|#.*|[{};,()]|[^\s{};,()"]+`)
	nftSymbols  = setOf(`{ } ; , ( ) . : = == != < <= > >= & | ^ + - / ! \`)
	nftNesting  = map[string]int{"{": 1, "}": -1}
	nftFamilies = setOf("ip ip6 inet netdev arp bridge")
	// nftBlocks hold statements. Any other brace opens a list.
	nftBlocks = setOf("table chain set map")
	// nftStructure begins the statements that a file cannot do without.
	nftStructure    = setOf("table chain set map define type typeof flags policy elements }")
	nftDeviceBefore = setOf("iif oif iifname oifname device")
	nftInclude      = regexp.MustCompile(`^(/etc/nftables(?:\.d)?/)(\d{1,3}-)?([^/]+)(\.nft|\.conf)$`)
)

// nftText puts statements of nft in the lab's words.
type nftText struct {
	*hostWords
	// declared are the names of tables, chains, sets and variables that the lab will have.
	declared map[string]bool
}

func nftTokens(line string) []string {
	return slices.DeleteFunc(nftToken.FindAllString(line, -1), func(token string) bool { return token[0] == '#' })
}

// statement is built anew from the tokens, so that nothing between them is kept.
func (t nftText) statement(tokens []string) (string, loss) {
	var text strings.Builder
	depth := 0
	for i := 0; i < len(tokens); i++ {
		token, before := tokens[i], ""
		if i > 0 {
			before = tokens[i-1]
		}
		if (token == "comment" || token == "prefix") && i+1 < len(tokens) {
			i++
			continue
		}
		if (token == "iif" || token == "oif") && !slices.Contains(tokens, "fib") {
			// These take only a device that exists.
			token += "name"
		}
		depth += nftNesting[token]
		word, why := t.word(token, before, depth > 0)
		if why != "" {
			return "", why
		}
		if text.Len() > 0 && word != "," && word != ";" {
			text.WriteByte(' ')
		}
		text.WriteString(word)
	}
	return text.String(), ""
}

func (t nftText) word(token, before string, inList bool) (string, loss) {
	bare := strings.Trim(token, `"`)
	address, _, _ := strings.Cut(token, ":")
	_, isSpan := parseSpan(token)
	_, isEndpoint := parseSpan(address)
	switch {
	case nftSymbols[token]:
		return token, ""
	case token == "redirect" && before != "type", token == "dnat" && before != "status":
		return "", unknownListener
	case isSpan:
		words := t.addresses(token)
		switch {
		case len(words) == 0:
			return "", unknownAddress
		case len(words) == 1 || inList:
			return strings.Join(words, ", "), ""
		}
		return "{ " + strings.Join(words, ", ") + " }", ""
	case isEndpoint:
		if words := (iptablesText{hostWords: t.hostWords}).endpoint(token); words != nil {
			return words[0], ""
		}
		return "", unknownAddress
	case token[0] == '@' || token[0] == '$':
		if !t.declared[token[1:]] {
			return "", unknownWord
		}
		return token[:1] + t.name(token[1:]), ""
	case t.declared[token]:
		return t.name(token), ""
	case before == "jump" || before == "goto":
		return "", unknownWord
	case token != bare, t.hasDevice(bare), nftDeviceBefore[before] && !isPlain(bare):
		return `"` + strings.Replace(t.device(strings.Replace(bare, "*", "+", 1)), "+", "*", 1) + `"`, ""
	case isPlain(token), token == "lo":
		return token, ""
	}
	return "", unknownWord
}

// nftNames gives what files declare, and among that their tables.
func nftNames(files []evidence.ConfigFile) (all, tables map[string]bool) {
	all, tables = map[string]bool{}, map[string]bool{}
	for _, file := range files {
		for _, line := range file.Lines {
			tokens := nftTokens(line)
			isCommand := len(tokens) > 0 && tokens[0] == "add"
			if isCommand {
				tokens = tokens[1:]
			}
			if len(tokens) < 2 || !nftBlocks[tokens[0]] && tokens[0] != "define" {
				continue
			}
			kind, names := tokens[0], tokens[1:]
			if nftFamilies[names[0]] && len(names) > 1 && names[1] != "{" {
				names = names[1:]
			}
			if isCommand && kind != "table" && len(names) > 1 {
				names = names[1:]
			}
			all[names[0]] = true
			tables[names[0]] = tables[names[0]] || kind == "table"
		}
	}
	return all, tables
}

// file is false if more than single rules would have to be left out.
func (t nftText) file(source evidence.ConfigFile, all []evidence.ConfigFile) (lines []string, isWhole bool) {
	var tokens []string
	depth := 0
	for _, text := range source.Lines {
		tokens = append(tokens, nftTokens(text)...)
		opened := 0
		for _, token := range tokens {
			opened += nftNesting[token]
		}
		switch last := len(tokens) - 1; {
		case last < 0:
			continue
		case last > mostTokens:
			return nil, false
		case tokens[last] == `\`:
			tokens = tokens[:last]
			continue
		case opened > 0 && !nftBlocks[tokens[0]]:
			continue
		}
		line, why := t.statement(tokens)
		if tokens[0] == "include" {
			if line, why = t.include(tokens, all), ""; line == "" {
				return nil, false
			}
		}
		if why != "" && (nftStructure[tokens[0]] || opened != 0) {
			return nil, false
		}
		if t.leaveOut(strings.Join(tokens, " "), why); line != "" && line != ";" {
			lines = append(lines, strings.Repeat("\t", max(0, depth+min(opened, 0)))+line)
		}
		tokens, depth = nil, depth+opened
	}
	return lines, len(tokens) == 0 && depth == 0 && !source.Partial
}

// mostTokens bounds one statement.
const mostTokens = 4000

// include keeps only an include of files that the replica writes itself.
func (t nftText) include(tokens []string, files []evidence.ConfigFile) string {
	if len(tokens) < 2 {
		return ""
	}
	pattern := strings.Trim(tokens[1], `"`)
	if !path.IsAbs(pattern) {
		pattern = "/etc/" + pattern
	}
	isRead := slices.ContainsFunc(files[1:], func(file evidence.ConfigFile) bool { return file.Path == pattern })
	if inLab := t.includedPath(pattern); inLab != "" && (isRead || strings.Contains(inLab, "*")) {
		return fmt.Sprintf("include %q", inLab)
	}
	return ""
}

// includedPath is empty for a file outside nftables' usual folders.
func (t nftText) includedPath(source string) string {
	parts := nftInclude.FindStringSubmatch(source)
	switch {
	case parts == nil:
		return ""
	case parts[3] == "*":
		return source
	case strings.ContainsAny(parts[3], "*?["):
		return ""
	}
	inLab := parts[1] + parts[2] + t.name(parts[3]) + parts[4]
	t.names.Add(namemap.Other, source, inLab)
	return inLab
}

// nftTypes are the types of the sets that rules compare these fields with.
var nftTypes = map[evidence.PacketField]string{
	evidence.FieldSource: "ipv4_addr", evidence.FieldDestination: "ipv4_addr", evidence.FieldProtocol: "inet_proto",
	evidence.FieldSourcePort: "inet_service", evidence.FieldDestinationPort: "inet_service",
	evidence.FieldIn: "ifname", evidence.FieldOut: "ifname",
}

// set gives nil for a set whose type is not known.
func (t nftText) set(set *evidence.Set, fields []evidence.PacketField) []string {
	var types []string
	for _, field := range fields {
		types = append(types, nftTypes[field])
	}
	if len(types) == 0 || slices.Contains(types, "") {
		return nil
	}
	lines := []string{"\tset " + t.name(set.Name) + " {", "\t\ttype " + strings.Join(types, " . "), "\t\tflags interval"}
	if elements := t.elements(set, " . "); len(elements) > 0 {
		lines = append(lines, "\t\telements = { "+strings.ReplaceAll(strings.Join(elements, ", "), "+", "*")+" }")
	}
	return append(lines, "\t}")
}

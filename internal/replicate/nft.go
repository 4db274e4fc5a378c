package replicate

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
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
	nftBlocks       = setOf("table chain set map")
	nftDeclarations = setOf("table chain set map define")
	// nftStructure are the first words of the statements that cannot be skipped without breaking the file.
	nftStructure    = setOf("table chain set map define type typeof flags policy elements }")
	nftDeviceBefore = setOf("iif oif iifname oifname device")
	nftInclude      = regexp.MustCompile(`^(/etc/nftables(?:\.d)?/)(\d{1,3}-)?([^/]+)(\.nft|\.conf)$`)
)

// nftMap translates nft statements for the lab.
type nftMap struct {
	*hostMap
	// declared are the names of tables, chains, sets and variables that the lab will have.
	declared map[string]bool
}

func nftTokens(line string) []string {
	return slices.DeleteFunc(nftToken.FindAllString(line, -1), func(token string) bool { return token[0] == '#' })
}

// statement rebuilds a statement from its tokens, so no text between them is copied.
func (t nftMap) statement(tokens []string) (string, skipReason) {
	var text strings.Builder
	depth := 0
	for i := 0; i < len(tokens); i++ {
		token, before := tokens[i], ""
		if i > 0 {
			before = tokens[i-1]
		}
		if isFreeText := token == "comment" || token == "prefix"; isFreeText && i+1 < len(tokens) {
			i++
			continue
		}
		if isDeviceIndex := token == "iif" || token == "oif"; isDeviceIndex && !slices.Contains(tokens, "fib") {
			// iif and oif fail for a device that does not exist.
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

func (t nftMap) word(token, before string, inList bool) (string, skipReason) {
	bare := strings.Trim(token, `"`)
	address, _, _ := strings.Cut(token, ":")
	_, isRange := parseRange(token)
	_, isEndpoint := parseRange(address)
	switch {
	case nftSymbols[token]:
		return token, ""
	case token == "redirect" && before != "type", token == "dnat" && before != "status":
		return "", unknownListener
	case isRange:
		words := t.addresses(token)
		switch {
		case len(words) == 0:
			return "", unknownAddress
		case len(words) == 1 || inList:
			return strings.Join(words, ", "), ""
		}
		return "{ " + strings.Join(words, ", ") + " }", ""
	case isEndpoint:
		if words := t.endpoint(token); words != nil {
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
	case token != bare, t.hasDevice(bare), nftDeviceBefore[before] && !isSafeWord(bare):
		return `"` + strings.Replace(t.device(strings.Replace(bare, "*", "+", 1)), "+", "*", 1) + `"`, ""
	case isSafeWord(token), token == "lo":
		return token, ""
	}
	return "", unknownWord
}

func nftNames(files []evidence.ConfigFile) (all, tables map[string]bool) {
	all, tables = map[string]bool{}, map[string]bool{}
	for _, file := range files {
		for _, line := range file.Lines {
			tokens := nftTokens(line)
			isCommand := len(tokens) > 0 && tokens[0] == "add"
			if isCommand {
				tokens = tokens[1:]
			}
			if len(tokens) < 2 || !nftDeclarations[tokens[0]] {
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

// file translates a file. isWhole is false if more than single rules would have to be skipped.
func (t nftMap) file(source evidence.ConfigFile, all []evidence.ConfigFile) (lines []string, isWhole bool) {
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
			if line, why = t.include(tokens, source, all), ""; line == "" {
				return nil, false
			}
		}
		if isEssential := nftStructure[tokens[0]] || opened != 0; isEssential && why != "" {
			return nil, false
		}
		t.skip(strings.Join(tokens, " "), why)
		if line != "" && line != ";" {
			lines = append(lines, strings.Repeat("\t", max(0, depth+min(opened, 0)))+line)
		}
		tokens, depth = nil, depth+opened
	}
	return lines, len(tokens) == 0 && depth == 0 && !source.Partial
}

const mostTokens = 4000

// include returns "" unless the replica itself writes the included files. Only the main file's patterns were followed on the host.
func (t nftMap) include(tokens []string, in evidence.ConfigFile, files []evidence.ConfigFile) string {
	if len(tokens) < 2 {
		return ""
	}
	pattern := strings.Trim(tokens[1], `"`)
	if !path.IsAbs(pattern) {
		pattern = "/etc/" + pattern
	}
	isRead := slices.ContainsFunc(files[1:], func(file evidence.ConfigFile) bool { return file.Path == pattern })
	inLab := t.includedPath(pattern)
	isFollowed := strings.Contains(inLab, "*") && in.Path == files[0].Path
	if isWritten := isRead || isFollowed; isWritten && inLab != "" {
		return fmt.Sprintf("include %q", inLab)
	}
	return ""
}

// includedPath is empty for a file outside nftables' usual folders.
func (t nftMap) includedPath(source string) string {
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

var includesPattern = regexp.MustCompile(`^\s*include\s[^#]*\*`)

// changesOrder reports whether a pattern in the main file would load the others in another order under the lab's names.
func (t nftMap) changesOrder(files []evidence.ConfigFile) bool {
	paths := lists.Map(files[1:], func(file evidence.ConfigFile) string { return file.Path })
	slices.Sort(paths)
	return slices.ContainsFunc(files[0].Lines, includesPattern.MatchString) && !slices.IsSorted(lists.Map(paths, t.includedPath))
}

// nftTypes give the type of a set from the packet field that it is matched with.
var nftTypes = map[evidence.PacketField]string{
	evidence.FieldSource: "ipv4_addr", evidence.FieldDestination: "ipv4_addr", evidence.FieldProtocol: "inet_proto",
	evidence.FieldSourcePort: "inet_service", evidence.FieldDestinationPort: "inet_service",
	evidence.FieldIn: "ifname", evidence.FieldOut: "ifname",
}

// set returns nil for a set whose type is not known.
func (t nftMap) set(set *evidence.Set, fields []evidence.PacketField, isDynamic bool) []string {
	types := lists.Map(fields, func(field evidence.PacketField) string { return nftTypes[field] })
	if len(types) == 0 || slices.Contains(types, "") {
		return nil
	}
	flags := "interval"
	if isDynamic {
		flags = "dynamic,timeout" // The kernel lets no rule add to a set of intervals.
	}
	lines := []string{"\tset " + t.name(set.Name) + " {", "\t\ttype " + strings.Join(types, " . "), "\t\tflags " + flags}
	if elements := t.elements(set, " . "); len(elements) > 0 {
		lines = append(lines, "\t\telements = { "+strings.ReplaceAll(strings.Join(elements, ", "), "+", "*")+" }")
	}
	return append(lines, "\t}")
}

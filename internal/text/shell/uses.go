package shell

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/k3repro/k3repro/internal/lists"
)

var (
	// relativeName matches a name or a pattern with a dot or a slash, such as rules.v4 or ./conf/*.nft. Other words are seldom files.
	relativeName = regexp.MustCompile(`^[\w./*+-]*([./]\w|\w[./])[\w./*+-]*$`)
	ownFolder    = regexp.MustCompile(`\b(dirname|realpath|readlink)\b[^\n)]*\$\{?(0|BASH_SOURCE)|\$\{(0|BASH_SOURCE[^}%]*)%/`)
)

// RelativeFiles returns the words of a script that may name a file beside it, as patterns from its folder.
// It leaves out the files that the script has written.
func RelativeFiles(text string) (patterns []string) {
	file, _ := syntax.NewParser().Parse(strings.NewReader(text), "") // Parse reports a syntax error.
	if file == nil {
		return nil
	}
	findsOwnFolder, hasMovedAway, written := ownFolder.MatchString(text), false, map[string]bool{}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Redirect:
			if node.Op == syntax.RdrOut {
				written[textOf(node.Word)] = true
			}
		case *syntax.CallExpr:
			words := lists.Map(node.Args, textOf)
			if len(words) > 1 && words[0] == "cd" && path.IsAbs(words[1]) {
				hasMovedAway = true
			}
			return !slices.Contains(words, "systemctl") // Its units are not files in the current folder.
		case *syntax.Word:
			word := textOf(node)
			name, isInAFolder := strings.CutPrefix(word[strings.LastIndex(word, "=")+1:], unknown+"/")
			isBeside := !hasMovedAway && !path.IsAbs(name)
			if isInAFolder {
				name, isBeside = "./"+name, findsOwnFolder
			}
			if strings.HasPrefix(name, "./") {
				name = strings.ReplaceAll(name, unknown, "*")
			}
			if isBeside && relativeName.MatchString(name) && !written[word] && !hasQuotedStar(node) {
				patterns = append(patterns, path.Clean(name))
			}
		}
		return true
	})
	return lists.Unique(patterns)
}

// hasQuotedStar is true of a pattern that the shell passes on as it is, such as one for find.
func hasQuotedStar(word *syntax.Word) bool {
	return slices.ContainsFunc(word.Parts, func(part syntax.WordPart) bool {
		_, isBare := part.(*syntax.Lit)
		return !isBare && strings.Contains(textOfParts(part), "*")
	})
}

var (
	unitVerbs = []string{"start", "stop", "restart", "try-restart", "reload", "reload-or-restart", "enable", "disable", "mask"}
	unitName  = regexp.MustCompile(`^\w[\w@.-]*$`)
)

// Units returns the systemd units that the script starts, stops, enables or disables.
func (s *Script) Units() (units []string) {
	for _, call := range s.Calls {
		verb := slices.IndexFunc(call.Words, func(word string) bool { return slices.Contains(unitVerbs, word) })
		if path.Base(call.Words[0]) == "systemctl" && verb > 0 {
			units = append(units, lists.Filter(call.Words[verb+1:], unitName.MatchString)...)
		}
	}
	return lists.Unique(units)
}

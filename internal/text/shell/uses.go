package shell

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
)

// relativeName matches a name or a pattern with a dot or a slash, such as rules.v4 or ./conf/*.nft. Other words are seldom files.
var relativeName = regexp.MustCompile(`^[\w.*+-]*(\w\.[\w*]|\*\.\w|/\w|\w/)[\w./*+-]*$`)

// RelativeFiles returns the words that may name a file beside the script, as paths from its folder. It leaves out the files
// that the script writes.
func (s *Script) RelativeFiles() (names []string) {
	movesAway := slices.ContainsFunc(s.Calls, func(call Call) bool {
		return call.Words[0] == "cd" && len(call.Words) > 1 && path.IsAbs(call.Words[1])
	})
	programs := lists.Map(s.Calls, func(call Call) string { return call.Words[0] })
	for _, word := range slices.Concat(programs, s.mentioned) {
		name, isInAFolder := strings.CutPrefix(word[strings.LastIndex(word, "=")+1:], unknown+"/")
		isBeside := isInAFolder && s.findsOwnFolder || !isInAFolder && !movesAway
		if isInAFolder {
			name = "./" + name
		}
		if isBeside && !path.IsAbs(name) && relativeName.MatchString(name) && !slices.Contains(s.written, word) {
			names = append(names, path.Clean(name))
		}
	}
	return lists.Unique(names)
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

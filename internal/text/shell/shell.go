// Package shell reads a shell script without running it: which programs it calls, and on which lines.
package shell

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/k3repro/k3repro/internal/lists"
)

// unknown replaces a part of a word that is known only at run time, such as a variable.
const unknown = "\x00"

// Call is one command of a script. A command under sudo or the like is a call of its own.
type Call struct {
	Line int
	// Words are the program and its arguments, without their quotes.
	Words []string
}

// Script is what a script does, as far as its text shows.
type Script struct {
	Calls      []Call
	statements int
	// functions are those that it defines.
	functions []string
	// checked are the programs that it tests for, as in "command -v x".
	checked []string
	// mentioned are its words that are not run as programs.
	mentioned []string
}

var shells = []string{"sh", "bash", "dash", "ash"}

// IsShell reports whether a script has no #! line, or one that names sh or bash.
func IsShell(text string) bool {
	first, _, _ := strings.Cut(text, "\n")
	interpreter, named := strings.CutPrefix(first, "#!")
	return !named || slices.ContainsFunc(strings.Fields(interpreter), isShell)
}

func isShell(program string) bool { return slices.Contains(shells, path.Base(program)) }

// Parse reads a script as bash does. After a mistake in the syntax, the result holds what came before it.
func Parse(text string) (*Script, error) {
	s := &Script{}
	return s, s.read(text, 1)
}

// Join makes one script of several that run together, so that one may ask for a program and another call it.
func Join(scripts []*Script) *Script {
	all := &Script{}
	for _, s := range scripts {
		all.Calls, all.statements = append(all.Calls, s.Calls...), all.statements+s.statements
		all.functions, all.checked = append(all.functions, s.functions...), append(all.checked, s.checked...)
		all.mentioned = append(all.mentioned, s.mentioned...)
	}
	return all
}

// IsEmpty reports whether the script has only comments and blank lines.
func (s *Script) IsEmpty() bool { return s.statements == 0 }

// read adds a text that starts on the given line of the script.
func (s *Script) read(text string, firstLine int) error {
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if file == nil {
		return err
	}
	s.statements += len(file.Stmts)
	programs := map[*syntax.Word]bool{}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.FuncDecl:
			if node.Name != nil {
				s.functions = append(s.functions, node.Name.Value)
			}
		case *syntax.UnaryTest:
			if word, isWord := node.X.(*syntax.Word); isWord && node.Op == syntax.TsExec {
				s.checked = append(s.checked, textOf(word))
			}
		case *syntax.Stmt:
			if call, isCall := node.Cmd.(*syntax.CallExpr); isCall {
				for args := call.Args; len(args) > 0; args = s.readCall(args, node.Redirs, firstLine-1) {
					programs[args[0]] = true
				}
			}
		case *syntax.Word:
			if !programs[node] {
				s.mentioned = append(s.mentioned, textOf(node))
			}
		}
		return true
	})
	return err
}

// wrapper is a program that runs the command which follows its own options.
type wrapper struct {
	// valued are the letters of its options that take a value.
	valued string
	// operands is how many words stand between the options and the command.
	operands int
}

var wrappers = map[string]wrapper{
	"command": {}, "exec": {valued: "a"}, "nohup": {}, "setsid": {}, "sudo": {valued: "CDgpRTUu"}, "env": {valued: "Cu"},
	"nice": {valued: "n"}, "ionice": {valued: "cn"}, "stdbuf": {valued: "eio"}, "xargs": {valued: "adEILnPs"},
	"systemd-run": {valued: "Epu"}, "nsenter": {valued: "t"},
	"timeout": {valued: "ks", operands: 1}, "flock": {valued: "Ew", operands: 1},
}

// readCall records one call. For a wrapper such as sudo, it returns the command that the wrapper runs.
func (s *Script) readCall(args []*syntax.Word, redirects []*syntax.Redirect, linesBefore int) []*syntax.Word {
	lineOf := func(word *syntax.Word) int { return linesBefore + int(word.Pos().Line()) }
	// Syntax errors in a text for another shell are ignored, since that text may hold anything.
	readInner := func(word *syntax.Word) {
		_ = s.read(strings.ReplaceAll(textOf(word), unknown, "${x}"), lineOf(word))
	}
	words := lists.Map(args, textOf)
	s.Calls = append(s.Calls, Call{lineOf(args[0]), words})

	program := path.Base(words[0])
	switch outer, wraps := wrappers[program]; {
	case asksForPrograms(program, words[1:]):
		s.checked = append(s.checked, words[1:]...)
	case wraps:
		return args[outer.start(words):]
	case program == "test" || program == "[":
		i := slices.IndexFunc(words, isFileTest)
		if hasOperand := i > 0 && i+1 < len(words); hasOperand && (words[i] == "-x" || !strings.Contains(words[i+1], unknown)) {
			s.checked = append(s.checked, words[i+1])
		}
	case (program == "eval" || program == "trap") && len(args) > 1:
		readInner(args[1])
	case isShell(program) || program == "su":
		if i := slices.IndexFunc(words, commandOption.MatchString); i > 0 && i+1 < len(args) {
			readInner(args[i+1])
		}
		for _, redirect := range redirects {
			if redirect.Hdoc != nil {
				readInner(redirect.Hdoc)
			}
		}
	}
	return nil
}

var commandOption = regexp.MustCompile(`^-[a-z]*c$`)

func isFileTest(word string) bool { return word == "-x" || word == "-f" || word == "-e" }

func asksForPrograms(program string, arguments []string) bool {
	if program == "command" {
		return slices.Contains(arguments, "-v") || slices.Contains(arguments, "-V")
	}
	return slices.Contains([]string{"which", "type", "hash", "whereis"}, program)
}

// start is the index of the command among a wrapper's words.
func (w wrapper) start(words []string) int {
	i := 1
	for i < len(words) && (strings.HasPrefix(words[i], "-") || strings.Contains(words[i], "=")) {
		if len(words[i]) == 2 && strings.Contains(w.valued, words[i][1:]) {
			i++
		}
		i++
	}
	return min(i+w.operands, len(words))
}

func textOf(word *syntax.Word) string { return textOfParts(word.Parts...) }

func textOfParts(parts ...syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(strings.TrimPrefix(part.Value, `\`))
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			text.WriteString(textOfParts(part.Parts...))
		default:
			text.WriteString(unknown)
		}
	}
	return text.String()
}

var programName = regexp.MustCompile(`^(/[\w.+-]+)*/?\w[\w.+-]*$`)

// Assumed returns the programs that the script calls without checking that they exist, and without defining or installing
// them.
func (s *Script) Assumed() []string {
	checked := s.checked
	if slices.ContainsFunc(checked, func(word string) bool { return strings.HasSuffix(word, unknown) }) {
		// The script tests for a variable program, as a function have() does. Any of its words may be that program.
		checked = s.mentioned
	}
	own := map[string]bool{}
	for _, word := range slices.Concat(checked, s.functions) {
		own[path.Base(word)] = true
	}
	called := lists.Unique(lists.Map(s.Calls, func(call Call) string { return call.Words[0] }))
	return lists.Filter(called, func(program string) bool {
		return programName.MatchString(program) && !own[path.Base(program)] && !s.handles(program)
	})
}

// handles reports whether the script names a program's path or its folder elsewhere, and so may put the program there.
func (s *Script) handles(program string) bool {
	return path.IsAbs(program) && slices.ContainsFunc(s.mentioned, func(word string) bool {
		word = path.Clean(word)
		isFolder := strings.Count(word, "/") > 1 && strings.HasPrefix(program, word+"/")
		return word == program || isFolder
	})
}

// Find returns the line of the call that is most like a command, or 0 if none has its program or one of its words.
func (s *Script) Find(command string) (line int) {
	wanted, best := strings.Fields(command), 0
	for _, call := range s.Calls {
		score := 0
		for i, word := range wanted {
			switch {
			case i == 0 && path.Base(word) == path.Base(call.Words[0]):
				score += 3
			case slices.Contains(call.Words, word) && !strings.HasPrefix(word, "-"):
				score++
			}
		}
		if score > best {
			line, best = call.Line, score
		}
	}
	return line
}

// Package namemap holds the private map between a cluster's real names and their aliases, and replaces one with the other in
// text.
package namemap

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	formatVersion = 1
	// largestFile is far above the map of a cluster of 10,000 nodes.
	largestFile = 64 << 20
)

// Kind says what a name belongs to.
type Kind string

// The kinds of name.
const (
	Node    Kind = "node"
	Address Kind = "address"
	Network Kind = "network"
	Device  Kind = "device"
	// Firewall is for chains, tables, sets, zones and the like.
	Firewall Kind = "firewall"
	Other    Kind = "other"
)

// Entry pairs a real name with its alias.
type Entry struct {
	Kind  Kind   `json:"kind"`
	Real  string `json:"real"`
	Alias string `json:"alias"`
}

// Map lists the names. If several share an alias, ToReal uses the first. The zero value is an empty map.
type Map struct {
	Entries []Entry
	// NodeAddresses are those of all the cluster's nodes. A replica has aliases for only some of them.
	NodeAddresses []netip.Addr
	known         map[Entry]bool
}

// Add records a name once.
func (m *Map) Add(kind Kind, name, alias string) {
	entry := Entry{kind, name, alias}
	if m.known == nil {
		m.known = map[Entry]bool{}
	}
	if name != "" && alias != "" && !m.known[entry] {
		m.known[entry], m.Entries = true, append(m.Entries, entry)
	}
}

// AliasOf returns the alias of a name, or "".
func (m *Map) AliasOf(kind Kind, name string) string {
	for _, entry := range m.Entries {
		if entry.Kind == kind && entry.Real == name {
			return entry.Alias
		}
	}
	return ""
}

// ToAliases replaces real names with their aliases.
func (m *Map) ToAliases() *Replacer {
	return m.replacer(func(e Entry) (string, string) { return e.Real, e.Alias })
}

// ToReal replaces aliases with the real names.
func (m *Map) ToReal() *Replacer {
	return m.replacer(func(e Entry) (string, string) { return e.Alias, e.Real })
}

func (m *Map) replacer(direction func(Entry) (from, to string)) *Replacer {
	r := &Replacer{to: map[string]string{}}
	for _, entry := range slices.Backward(m.Entries) {
		from, to := direction(entry)
		r.to[from], r.lengths = to, append(r.lengths, len(from))
	}
	slices.SortFunc(r.lengths, func(a, b int) int { return cmp.Compare(b, a) })
	r.lengths = slices.Compact(r.lengths)
	return r
}

// Replacer replaces whole names in one pass, so that two names can change places.
type Replacer struct {
	to map[string]string
	// lengths are those of the names, longest first.
	lengths []int
}

// Replace skips a name that is part of a longer one, such as web-1 in web-10, or 10.0.0.1 in 10.0.0.1.5.
func (r *Replacer) Replace(text string) string {
	var replaced strings.Builder
	for at := 0; at < len(text); {
		if name := r.nameAt(text, at); name != "" {
			replaced.WriteString(r.to[name])
			at += len(name)
		} else {
			replaced.WriteByte(text[at])
			at++
		}
	}
	return replaced.String()
}

func (r *Replacer) nameAt(text string, start int) string {
	if splitsName(text, start) {
		return ""
	}
	for _, length := range r.lengths {
		if end := start + length; end <= len(text) && r.to[text[start:end]] != "" && !splitsName(text, end) {
			return text[start:end]
		}
	}
	return ""
}

// splitsName reports whether the characters before and after a position belong to one name or address.
func splitsName(text string, at int) bool {
	charAt := func(i int) byte {
		if i < 0 || i >= len(text) {
			return ' '
		}
		return text[i]
	}
	// joins is true of a dot between digits, and of a hyphen within a name. A hyphen between two addresses makes a range.
	joins := func(i int) bool {
		before, after := charAt(i-1), charAt(i+1)
		if charAt(i) == '.' {
			return isDigit(before) && isDigit(after)
		}
		return charAt(i) == '-' && isWord(before) && isWord(after) && !startsWithAddress(text[i+1:])
	}
	isInWord := isWord(charAt(at-1)) && isWord(charAt(at))
	return isInWord || joins(at-1) || joins(at)
}

func startsWithAddress(text string) bool {
	rest := strings.TrimLeft(text, "0123456789.")
	return strings.Count(text[:len(text)-len(rest)], ".") == 3
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isWord(c byte) bool { return isDigit(c) || c == '_' || (c|0x20)-'a' < 26 }

// Command is the command that wrote a map. The commands choose different aliases, so neither can use the other's map.
type Command string

// The commands that write a map.
const (
	Redact    Command = "redact"
	Replicate Command = "replicate"
)

var errOtherCommand = errors.New("give each command its own file")

type file struct {
	FormatVersion int `json:"formatVersion"`
	// Command is Redact if it is left out, since only that map is edited by hand.
	Command       Command      `json:"command"`
	Names         []Entry      `json:"names"`
	NodeAddresses []netip.Addr `json:"nodeAddresses,omitempty"`
}

// Write saves the map so that only its owner can read it. It replaces no file but an earlier map of the same command.
func (m *Map) Write(path string, command Command) error {
	if info, err := os.Stat(path); err == nil && (info.Size() > 0 || !info.Mode().IsRegular()) {
		if _, err := Read(path, command); errors.Is(err, errOtherCommand) {
			return err
		} else if err != nil {
			return fmt.Errorf("%s exists and is not a map, so it is not replaced", path)
		}
	}
	data, err := json.MarshalIndent(file{formatVersion, command, append([]Entry{}, m.Entries...), m.NodeAddresses}, "", "  ")
	if err != nil {
		return err
	}
	// A temporary file has mode 0600. renameio.WriteFile would copy the mode of the file that it replaces.
	temporary, err := os.CreateTemp(filepath.Dir(path), ".map-")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(temporary.Name())
	_, err = temporary.Write(append(data, '\n'))
	if err = errors.Join(err, temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), path)
}

// Read opens a file that Write made for that command.
func Read(path string, command Command) (*Map, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	opened, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	var content file
	err = json.NewDecoder(transform.NewReader(io.LimitReader(opened, largestFile), unicode.BOMOverride(transform.Nop))).Decode(&content)
	switch {
	case err != nil || content.Names == nil:
		return nil, fmt.Errorf("%s is not a map that k3repro wrote with --map", path)
	case content.FormatVersion != formatVersion:
		return nil, fmt.Errorf("%s is a map of format %d, and this k3repro reads format %d", path, content.FormatVersion, formatVersion)
	case cmp.Or(content.Command, Redact) != command:
		return nil, fmt.Errorf("%s is a map of %q, not of %q; %w", path, cmp.Or(content.Command, Redact), command, errOtherCommand)
	}
	m := &Map{NodeAddresses: content.NodeAddresses}
	for i, entry := range content.Names {
		if entry.Real == "" || entry.Alias == "" {
			return nil, fmt.Errorf("%s: name %d needs both real and alias", path, i+1)
		}
		m.Add(entry.Kind, entry.Real, entry.Alias)
	}
	return m, nil
}

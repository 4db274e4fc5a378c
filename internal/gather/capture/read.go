package capture

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/gather/files/hosttext"
	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/merge"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Text is a log or a config file among the captures. The caller reads it like any other file.
type Text struct {
	Name    string
	Content []byte
}

// Captures are what a script printed on one node.
type Captures struct {
	// Evidence holds one Host, its Input, and Gaps for the captures that failed.
	Evidence *evidence.Evidence
	Texts    []Text
}

var anyHeading = []byte("#k3repro captures ")

// In reports whether text holds a script's output.
func In(text []byte) bool {
	return bytes.HasPrefix(text, anyHeading) || bytes.Contains(text, append([]byte("\n"), anyHeading...))
}

// Cut separates each node's output from the rest of a text. The rest has empty lines in their place, to keep its line numbers.
func Cut(text []byte) (outputs [][]byte, rest []byte) {
	inside := false
	for line := range bytes.Lines(text) {
		// Terminals and editors add spaces and carriage returns to the ends of lines.
		line = bytes.TrimRight(line, " \t\r\n")
		if bytes.HasPrefix(line, anyHeading) {
			outputs, inside = append(outputs, nil), true
		}
		if inside {
			last := &outputs[len(outputs)-1]
			*last, inside = append(append(*last, line...), '\n'), string(line) != doneMarker
		} else {
			rest = append(rest, line...)
		}
		rest = append(rest, '\n')
	}
	return outputs, rest
}

// section is the output of one capture.
type section struct {
	row
	name   string
	output []byte
	// failure is empty if the command succeeded.
	failure string
}

// Read parses one of Cut's outputs. If node is empty, the node's name is taken from the output.
func Read(name, node string, output []byte) (Captures, error) {
	first, _, _ := bytes.Cut(output, []byte("\n"))
	header, isKnown := strings.CutPrefix(string(first), heading+" ")
	if !isKnown {
		return Captures{}, errors.New("these captures are in the format of a later k3repro")
	}
	hostname, at, _ := strings.Cut(strings.TrimPrefix(header, "node="), " time=")
	sections := split(name, output)
	dropLeftoverConfig(sections)
	for _, s := range sections {
		if s.capture == evidence.CaptureCertificates {
			node = cmp.Or(node, kubeletName(s.lines()))
		}
	}
	host := evidence.Host{Node: safetext.Clean(cmp.Or(node, strings.ToLower(hostname)))}
	host.CapturedAt, _ = time.Parse(time.RFC3339, at)

	input := evidence.Input{Name: name, Node: host.Node, Formats: []string{"node captures"}, Lines: bytes.Count(output, []byte("\n"))}
	read := Captures{Evidence: &evidence.Evidence{Inputs: []evidence.Input{input}}}
	for i := range sections {
		s := &sections[i]
		if s.failure == "" {
			s.failure = s.addTo(&host)
		}
		isEmpty := len(bytes.TrimSpace(s.output)) == 0
		if isElsewhere := isEmpty && s.mayBeElsewhere; s.failure == "" && !isElsewhere {
			host.Captured = append(host.Captured, s.capture)
		}
		// Part of a journal is still worth reading.
		isUsable := s.failure == "" || s.failure == cutShort
		isText := s.capture == evidence.CaptureJournal || s.capture == evidence.CaptureConfig
		if isText && isUsable && !isEmpty {
			read.Texts = append(read.Texts, Text{Name: s.name, Content: s.output})
		}
	}
	dropMirroredChains(host.Firewall)
	read.Evidence.Hosts, read.Evidence.Gaps = []evidence.Host{host}, gaps(host.Node, sections)
	return read, nil
}

const cutShort = "the output was cut short"

// split returns a section for each capture that ran. If the output was cut short, the missing captures get a failed section.
func split(name string, output []byte) []section {
	isWhole := bytes.Contains(output, []byte("\n"+doneMarker))
	var sections []section
	for _, r := range table {
		s := section{row: r, name: fmt.Sprintf("%s (%s)", name, r.capture), failure: cutShort}
		_, rest, began := bytes.Cut(output, []byte("\n"+beginMarker+string(r.capture)+"\n"))
		if !began && isWhole {
			continue
		}
		var ended bool
		if s.output, rest, ended = bytes.Cut(rest, []byte("\n"+endMarker+string(r.capture)+" status=")); ended {
			status, _, _ := bytes.Cut(rest, []byte("\n"))
			s.failure = failureOf(string(status), s.output)
		}
		sections = append(sections, s)
	}
	return sections
}

// dropLeftoverConfig empties the lines of RKE2's config files on a host that runs only k3s, and the reverse.
func dropLeftoverConfig(sections []section) {
	config := slices.IndexFunc(sections, func(s section) bool { return s.capture == evidence.CaptureConfig })
	units := slices.IndexFunc(sections, func(s section) bool { return s.capture == evidence.CaptureUnits && s.failure == "" })
	if config < 0 || units < 0 {
		return
	}
	installed := records("unit", sections[units].lines())
	runs := func(program string) bool {
		return slices.ContainsFunc(installed, func(r record) bool { return strings.HasPrefix(r.name, program) })
	}
	if runs("k3s") == runs("rke2") {
		return
	}
	leftoverDir := k3s.ConfigDir + "/"
	if runs("k3s") {
		leftoverDir = "/etc/rancher/rke2/"
	}
	var kept []byte
	isLeftover := false
	for text := range strings.Lines(string(sections[config].output)) {
		if strings.HasPrefix(text, "# ") {
			isLeftover = strings.Contains(text, leftoverDir)
		}
		if isLeftover {
			text = "\n"
		}
		kept = append(kept, text...)
	}
	sections[config].output = kept
}

func failureOf(status string, output []byte) string {
	if status == "0" {
		return ""
	}
	const longest = 200
	output = bytes.TrimSpace(output)
	last := output[bytes.LastIndexByte(output, '\n')+1:]
	return safetext.Clean(cmp.Or(string(last[:min(len(last), longest)]), "its command exited with status "+status))
}

func (s section) lines() []line {
	var lines []line
	number := 0
	for text := range strings.Lines(string(s.output)) {
		number++
		if fields := strings.Fields(text); len(fields) > 0 {
			source := evidence.Source{Name: s.name, Line: number}
			lines = append(lines, line{Text: strings.TrimSuffix(text, "\n"), Fields: fields, Source: source})
		}
	}
	return lines
}

// addTo parses the section into the host. It returns the reason if the output cannot be used.
func (s section) addTo(host *evidence.Host) (failure string) {
	if s.read != nil {
		s.read(host, s.lines())
	}
	if s.tool == "" {
		return ""
	}
	t := &transcript.Transcript{
		Evidence: &evidence.Evidence{}, Input: evidence.Input{Name: s.name, Node: cmp.Or(host.Node, "-")},
		Command: strings.Fields(s.tool), FromCollector: true,
	}
	parser := hosttext.New(t)
	for _, l := range s.lines() {
		// iptables-save prints this comment, and exits with 0, when it cannot show rules that nft has made.
		if strings.HasPrefix(l.Text, "# Table `") && strings.Contains(l.Text, "incompatible") {
			failure = safetext.Clean(strings.TrimPrefix(l.Text, "# "))
		}
		parser.Read(l)
	}
	parser.End()
	parser.Finish()
	if len(t.Evidence.Gaps) > 0 {
		return t.Evidence.Gaps[0].Reason
	}
	for _, part := range t.Evidence.Hosts {
		if !merge.CombineHost(host, part) {
			return "it contradicts the other captures"
		}
	}
	if s.capture == evidence.CaptureIPTables && host.Firewall == nil {
		host.Firewall = &evidence.Firewall{}
	}
	return failure
}

// dropMirroredChains removes the chains that nft lists and iptables-save has listed too. They are most of the evidence.
func dropMirroredChains(firewall *evidence.Firewall) {
	if firewall == nil {
		return
	}
	mirrored := map[[2]string]bool{}
	for _, chain := range firewall.Chains {
		if chain.Backend == evidence.IPTables {
			mirrored[[2]string{"ip " + chain.Table, chain.Name}] = true
		}
	}
	firewall.Chains = slices.DeleteFunc(firewall.Chains, func(chain evidence.Chain) bool {
		return chain.Backend == evidence.NFTables && mirrored[[2]string{chain.Table, chain.Name}]
	})
}

// gaps returns one Gap for each reason for which captures failed.
func gaps(node string, sections []section) []evidence.Gap {
	failed := lists.Filter(sections, func(s section) bool { return s.failure != "" })
	return lists.Map(lists.GroupBy(failed, func(s section) string { return s.failure }), func(same []section) evidence.Gap {
		lost := lists.Map(same, func(s section) evidence.Capture { return s.capture })
		return evidence.Gap{What: fmt.Sprintf("the %s of %s", say.List(lost), say.Nodes(node)), Reason: same[0].failure}
	})
}

package files

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/gather/files/configtext"
	"github.com/k3repro/k3repro/internal/gather/files/hosttext"
	"github.com/k3repro/k3repro/internal/gather/files/kubetext"
	"github.com/k3repro/k3repro/internal/gather/files/paste"
	"github.com/k3repro/k3repro/internal/gather/files/sightings"
	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/text/logline"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// interpreter passes the unwrapped lines of one text to the parsers.
type interpreter struct {
	*sightings.Signs
	t         *transcript.Transcript
	origin    Origin
	clock     *logline.Clock
	collector *sightings.Collector
	hosts     *hosttext.Parser
	kube      *kubetext.Parser
	config    *configtext.Parser
	format    logline.Format
	program   string
	deferred  map[uint64]*deferredLine
}

func newInterpreter(signs *sightings.Signs, origin Origin, clock *logline.Clock) *interpreter {
	t := &transcript.Transcript{
		Evidence: &evidence.Evidence{}, Input: evidence.Input{Name: origin.Name, Node: origin.Node, Pod: origin.Pod},
		Command: strings.Fields(origin.command), FromCollector: origin.command != "", Pod: origin.Pod,
	}
	return &interpreter{
		Signs: signs, t: t, origin: origin, clock: clock, deferred: map[uint64]*deferredLine{},
		collector: sightings.NewCollector(signs, origin.Name, origin.writer()),
		hosts:     hosttext.New(t), kube: kubetext.New(t, signs.Plain), config: configtext.New(t),
	}
}

// endCommand tells the parsers that the output of one command has ended.
func (in *interpreter) endCommand() {
	in.hosts.End()
	in.config.End()
	in.kube.End()
}

func (in *interpreter) finish() *evidence.Evidence {
	in.readDeferredSettings()
	in.endCommand()
	in.hosts.Finish()
	ev := in.t.Evidence
	if in.origin.machine != "" && len(ev.Hosts) == 1 && ev.Hosts[0].Node == "" {
		ev.Hosts[0].Input = in.origin.machine
	}
	if in.origin.isUnused && len(ev.Settings) > 0 && in.t.Input.First.IsZero() {
		ev.Settings = nil
		in.t.Evidence.AddGap("the settings in "+in.origin.Name,
			"its name shows that it is a backup, or a file that k3s does not read; to read it, give it as an argument")
	}
	in.collector.AddTo(ev)
	ev.Inputs = append(ev.Inputs, in.t.Input)
	return ev
}

func (in *interpreter) line(text string, number int) transcript.Line {
	return transcript.Line{Text: text, Fields: strings.Fields(text), Source: evidence.Source{Name: in.origin.Name, Line: number}}
}

func isPrompt(text string) bool {
	_, ok := transcript.ParsePrompt(text)
	return ok
}

// Shape implements paste.Grammar.
func (in *interpreter) Shape(text string) paste.Shape {
	const enough = 300
	text = text[:min(len(text), enough)]
	var entry logline.Entry
	if entry.Parse([]byte(text)) {
		body := bytes.Trim(entry.Body, `" `)
		isOnlySourceFile := bytes.HasSuffix(body, []byte("]")) && bytes.IndexByte(body, ' ') < 0
		if len(body) == 0 || isOnlySourceFile {
			return paste.Heading
		}
		return paste.Message
	}
	switch line := in.line(text, 0); {
	case len(line.Fields) == 0:
		return paste.Shapeless
	case kubetext.LacksMessage(line):
		return paste.Heading
	case kubetext.StartsMessage(line):
		return paste.Message
	case isPrompt(text):
		return paste.Prompt
	case strings.HasPrefix(text, "==== "), hosttext.Starts(line), configtext.Starts(line), kubetext.Starts(line):
		return paste.Row
	}
	return paste.Shapeless
}

// skim is the fast path, which nearly every line of a large log takes.
func (in *interpreter) skim(entry *logline.Entry, number int) {
	message := sightings.Message{Entry: entry, Time: in.noteEntry(entry), LineNumber: number}
	in.collector.NoteLine(entry.Line(), number, true)
	if isDone, settingsKey := in.collector.Skim(&message); settingsKey != 0 {
		in.deferSettings(settingsKey, entry, number)
	} else if !isDone {
		in.interpretLine(string(entry.Line()), number)
	}
}

func (in *interpreter) noteEntry(entry *logline.Entry) time.Time {
	if entry.Format != in.format {
		in.format = entry.Format
		in.t.NoteFormat(string(entry.Format))
	}
	if entry.Host != nil && string(entry.Program) != in.program {
		in.noteProgram(entry.Program)
	}
	at, input := in.clock.Time(entry), &in.t.Input
	if at.After(input.Last) {
		input.Last = at
	}
	if !at.IsZero() && (input.First.IsZero() || at.Before(input.First)) {
		input.First = at
	}
	return at
}

func (in *interpreter) noteProgram(name []byte) {
	const most = 64
	known := in.t.Input.Programs
	if at := slices.IndexFunc(known, func(program string) bool { return program == string(name) }); at >= 0 {
		in.program = known[at]
	} else if len(known) < most {
		in.program = string(name)
		in.t.Input.Programs = append(known, in.program)
	}
}

// interpretLine reads a line that needs no unwrapping.
func (in *interpreter) interpretLine(text string, number int) {
	in.interpret(paste.Record{Line: paste.Line{Text: paste.TidyLine(text), Number: number}})
}

func (in *interpreter) interpret(record paste.Record) {
	text := paste.TidyRecord(record.Text)
	if text == "" {
		in.collector.NoteBlankLine()
		return
	}
	parts := logline.Split([]byte(text))
	alternative := ""
	if len(parts) == 1 && record.Alternative != "" {
		alternative = paste.TidyRecord(record.Alternative)
	}
	var entry logline.Entry
	for _, part := range parts {
		if entry.Parse(part) {
			at := in.noteEntry(&entry)
			in.interpretEntry(&sightings.Message{Entry: &entry, Time: at, LineNumber: record.Number, Alternative: alternative})
			continue
		}
		for _, row := range paste.SplitRows(string(part)) {
			in.interpretRow(in.line(row, record.Number), alternative)
		}
	}
}

func (in *interpreter) interpretEntry(message *sightings.Message) {
	in.collector.NoteLine(message.Line(), message.LineNumber, true)
	in.collector.Scan(message)
	if in.Contains(message.Raw()) && configtext.IsUsefulLog(message.Text()) {
		in.readDeferredSettings()
		in.readSettings(message.Entry, message.LineNumber)
	}
}

func (in *interpreter) interpretRow(line transcript.Line, alternative string) {
	if len(line.Fields) == 0 || in.readDumpMarker(line.Text) || in.kube.ReadEvent(line) {
		return
	}
	in.readDeferredSettings()
	if prompt, ok := transcript.ParsePrompt(line.Text); ok {
		in.beginCommand(prompt)
		in.config.ReadTyped(line)
		// The pattern of a grep is not a message.
		if prompt.Command.Mentions("grep") {
			return
		}
	} else if !in.hosts.Read(line) && !in.config.Read(line) && !in.kube.Read(line) {
		in.t.NoteUnknown(line)
		in.collector.NoteLine([]byte(line.Text), line.Source.Line, false)
	}
	in.search([]byte(line.Text), line.Source.Line, alternative)
}

func (in *interpreter) search(text []byte, number int, alternative string) {
	var entry logline.Entry
	entry.Parse(text)
	if in.collector.Scan(&sightings.Message{Entry: &entry, LineNumber: number, Alternative: alternative}) {
		in.t.NoteFormat("known messages")
	}
}

// Search implements kubedoc.Text.
func (in *interpreter) Search(text []byte, number int) {
	if !in.Contains(text) {
		return
	}
	var lines []paste.Line
	for line := range bytes.Lines(text) {
		lines = append(lines, paste.Line{Text: string(trimLineEnd(line)), Number: number + len(lines)})
	}
	for _, record := range paste.Unwrap(lines, in) {
		in.search([]byte(record.Text), record.Number, record.Alternative)
	}
}

func (in *interpreter) beginCommand(prompt transcript.Prompt) {
	in.endCommand()
	in.t.Begin(prompt)
	writer, command := in.origin.writer(), prompt.Command
	if named := command.Operands("logs"); len(named) > 0 && !command.Has("docker", "crictl") {
		if name := strings.TrimPrefix(named[0], "pod/"); !strings.ContainsAny(name, "/$<`") {
			writer.Pod = evidence.Ref{Kind: "Pod", Namespace: command.Namespace(), Name: name}
		}
	}
	// A configuration file belongs to the machine that prints it. A log may have been copied there from another.
	namesConfig := command.Mentions("/etc/") || command.Mentions(".conf")
	if command.Has("cat") && !command.Has("exec") && namesConfig {
		writer.Node = cmp.Or(writer.Node, prompt.Machine)
	}
	in.setWriter(writer)
}

func (in *interpreter) setWriter(writer sightings.Writer) {
	in.t.Pod = writer.Pod
	in.collector.SetWriter(writer)
}

var dumpMarker = regexp.MustCompile(`^==== (START|END) logs for container \S+ of pod (\S+)/(\S+) ====`)

// readDumpMarker reads the lines that kubectl cluster-info dump puts around a log.
func (in *interpreter) readDumpMarker(text string) bool {
	if !strings.HasPrefix(text, "==== ") {
		return false
	}
	marker := dumpMarker.FindStringSubmatch(text)
	if marker == nil {
		return false
	}
	writer := in.origin.writer()
	if marker[1] == "START" {
		writer.Pod = evidence.Ref{Kind: "Pod", Namespace: marker[2], Name: marker[3]}
	}
	in.readDeferredSettings()
	in.config.End()
	in.setWriter(writer)
	in.t.NoteFormat("cluster-info dump")
	return true
}

package files

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/gather/files/sightings"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/logline"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// csvHeaderLines is how many lines, such as a title, may come up to and with a CSV file's header.
const csvHeaderLines = 5

// csvLayout is the layout of a CSV file from a log store, k9s or a spreadsheet. The index of a missing column is -1.
type csvLayout struct {
	delimiter                           rune
	header                              []string
	message, time, node, namespace, pod int
	lostTimes                           bool
}

// parseCSVHeader returns the layout of a CSV file with this header, or nil if the line is no known header.
func parseCSVHeader(line string) *csvLayout {
	for _, delimiter := range ",;\t" {
		if !strings.ContainsRune(line, delimiter) {
			continue
		}
		header, _ := newRecordReader(strings.NewReader(line), delimiter).Read()
		if len(header) < 2 || slices.ContainsFunc(header, func(name string) bool { return len(strings.Fields(name)) > 3 }) {
			continue
		}
		layout := &csvLayout{
			delimiter: delimiter, header: header,
			message:   columnNamed(header, "message", "line", "log", "msg", "_raw", "@message", "logmessage", "textpayload", "content", "body"),
			time:      columnNamed(header, "time", "timestamp", "@timestamp", "_time", "date", "timegenerated", "timegenerated [utc]"),
			node:      columnNamed(header, "node", "node_name", "nodename", "host", "hostname", "host.name", "computer"),
			namespace: columnNamed(header, "namespace", "namespace_name", "kubernetes.namespace_name"),
			pod:       columnNamed(header, "pod", "pod_name", "podname", "kubernetes.pod_name"),
		}
		// Events have a message too, but are rows of a table.
		isEvents := columnNamed(header, "reason") >= 0 && columnNamed(header, "type") >= 0
		isObjects := columnNamed(header, "name") >= 0 && columnNamed(header, "status", "ready", "podcidr") >= 0
		switch {
		case !isEvents && !isObjects && layout.message >= 0:
			return layout
		case (isEvents || isObjects) && delimiter != '\t':
			layout.message = -1
			return layout
		}
	}
	return nil
}

// columnNamed returns the index of the first of the names that the header has, or -1.
func columnNamed(header []string, names ...string) int {
	for _, name := range names {
		if i := slices.IndexFunc(header, func(column string) bool { return strings.EqualFold(strings.TrimSpace(column), name) }); i >= 0 {
			return i
		}
	}
	return -1
}

func newRecordReader(input io.Reader, delimiter rune) *csv.Reader {
	records := csv.NewReader(input)
	records.Comma, records.LazyQuotes, records.FieldsPerRecord = delimiter, true, -1
	return records
}

// readCSV reads the records that follow the header.
func (in *interpreter) readCSV(layout *csvLayout, input io.Reader) error {
	in.t.NoteFormat("CSV")
	headerLine := in.t.Input.Lines
	if layout.message < 0 {
		in.readCell(strings.ToUpper(strings.ReplaceAll(tableRow(layout.header), "<none>", "-")), headerLine)
	}
	for records := newRecordReader(input, layout.delimiter); ; {
		cells, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		line, _ := records.FieldPos(0)
		in.t.Input.Lines = headerLine + line
		switch {
		case len(cells) != len(layout.header):
			in.readCell(strings.Join(cells, string(layout.delimiter)), in.t.Input.Lines)
		case layout.message < 0:
			in.readCell(tableRow(cells), in.t.Input.Lines)
		default:
			in.readCSVMessage(layout, cells)
		}
	}
}

func (in *interpreter) readCSVMessage(layout *csvLayout, cells []string) {
	cell := func(column int) string {
		if column < 0 {
			return ""
		}
		return strings.TrimSpace(cells[column])
	}
	writer := sightings.Writer{Node: cmp.Or(in.origin.Node, cell(layout.node)), Pod: in.origin.Pod}
	if pod := cell(layout.pod); pod != "" {
		writer.Pod = evidence.Ref{Kind: "Pod", Namespace: cell(layout.namespace), Name: pod}
	}
	in.setWriter(writer)
	message := cell(layout.message)
	var dated logline.Entry
	switch at := normaliseTime(cell(layout.time)); {
	case at == "" || message == "":
	case dated.Parse([]byte(at)):
		message = at + " " + message
	case !layout.lostTimes && !dated.Parse([]byte(message)):
		layout.lostTimes = true
		in.t.Evidence.AddGap("the times in "+in.t.Input.Name, fmt.Sprintf(
			"%q on line %d is not like 2006-01-02 15:04:05, so k3repro cannot tell which errors are over", at, in.t.Input.Lines))
	}
	in.readCell(message, in.t.Input.Lines)
}

// normaliseTime rewrites the times of Kibana and CloudWatch as logs write them. It leaves dates with slashes, where day and
// month are ambiguous.
func normaliseTime(cell string) string {
	const millisecondDigits = 13
	if at, err := time.Parse("Jan 2, 2006 @ 15:04:05", cell); err == nil {
		return at.Format(time.DateTime + ".000")
	}
	if milliseconds, err := strconv.ParseInt(cell, 10, 64); err == nil && len(cell) == millisecondDigits {
		return time.UnixMilli(milliseconds).UTC().Format(time.RFC3339Nano)
	}
	return cell
}

func (in *interpreter) readCell(text string, number int) {
	for line := range strings.Lines(text) {
		in.interpretLine(strings.TrimRight(line, "\r\n"), number)
		number++
	}
}

// tableRow prints cells as kubectl would.
func tableRow(cells []string) string {
	return strings.Join(lists.Map(cells, func(cell string) string { return cmp.Or(strings.TrimSpace(cell), "<none>") }), "   ")
}

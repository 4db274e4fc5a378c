package files

import (
	"bufio"
	"bytes"
	"io"

	"github.com/k3repro/k3repro/internal/gather/capture"
)

// readCaptures reads what k3repro collect, check --hosts or the lab took from a node.
func (w *walk) readCaptures(origin Origin, input io.Reader) error {
	// Output that ends in an error is read as far as it goes.
	output, readErr := w.readAll(input, "a node's captures")
	if output == nil {
		return readErr
	}
	captures, err := capture.Read(origin.Name, origin.Node, output)
	if err != nil {
		return err
	}
	w.merged.Add(captures.Evidence)
	host := captures.Evidence.Hosts[0]
	for _, text := range captures.Texts {
		part := Origin{Name: text.Name, Node: host.Node, readAt: host.CapturedAt}
		found, err := w.readText(part, bufio.NewReaderSize(bytes.NewReader(text.Content), bufferSize), text.Content[:min(len(text.Content), bufferSize)])
		if err != nil {
			w.noteGap(text.Name, err)
		}
		// The host's state is that of its captures, whatever its log quotes.
		found.Hosts = nil
		w.merged.Add(found)
		w.searched = true
	}
	return readErr
}

package files

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// otherFormats are binary files that users bring by mistake, with what to do.
var otherFormats = []struct{ magic, advice string }{
	{"LPKSHHRH", "a binary journal; pass the output of journalctl --file instead"},
	{"\x04\x22\x4d\x18", "compressed with lz4; pipe it through lz4 -dc"},
	{"7z\xbc\xaf", "a 7-Zip archive; unpack it first"},
	{"Rar!\x1a", "a RAR archive; unpack it first"},
	{"\x89PNG", "a picture; paste the text itself"},
	{"\xff\xd8\xff", "a picture; paste the text itself"},
	{"%PDF-", "a PDF; paste the text itself"},
}

// peek makes a buffer read an input, and returns the input's start. It ignores an error after the first byte, since the bytes
// before it are still worth reading. The input must repeat that error.
func peek(buffer *bufio.Reader, input io.Reader) ([]byte, error) {
	buffer.Reset(input)
	start, err := buffer.Peek(bufferSize)
	if len(start) > 0 || errors.Is(err, io.EOF) {
		return start, nil
	}
	return nil, err
}

// decode returns the input as UTF-8, with its start. It refuses an input that is not text.
func decode(text *bufio.Reader, input io.Reader, rawStart []byte) (*bufio.Reader, []byte, error) {
	if hasMagic("\xff\xfe", "\xfe\xff")(rawStart) {
		input = &onlyUTF16{Reader: input}
	}
	start, err := peek(text, transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, nil, err
	}
	if refusal := whyNotText(start); refusal != nil {
		// A read error explains more than "it is binary" does.
		if _, err := text.Peek(bufferSize); err != nil && !errors.Is(err, io.EOF) {
			return nil, nil, err
		}
		return nil, nil, refusal
	}
	if lines := bytes.TrimSpace(start); bytes.IndexByte(lines, '\n') < 0 && bytes.IndexByte(lines, '\r') >= 0 {
		return bufio.NewReaderSize(filter{text, returnsToNewlines}, bufferSize), bytes.ReplaceAll(start, []byte("\r"), []byte("\n")), nil
	}
	return text, start, nil
}

func whyNotText(start []byte) error {
	for _, format := range otherFormats {
		if bytes.HasPrefix(start, []byte(format.magic)) {
			return fmt.Errorf("%w: %s", errBinary, format.advice)
		}
	}
	switch {
	// A tar with no member is all zeros.
	case len(start) < bufferSize && len(bytes.Trim(start, " \t\r\n\x00")) == 0:
		return errEmpty
	case bytes.Contains(start, []byte("\n\x1f\x8b\x08\x00")):
		return fmt.Errorf("%w: text comes before its gzip data, as when a login script prints to ssh's output", errBinary)
	case isBinary(start):
		return errBinary
	}
	return nil
}

// onlyUTF16 refuses UTF-16 to which UTF-8 was appended. The decoder would turn that part into Chinese characters, and its
// messages would be missed without a word.
type onlyUTF16 struct {
	io.Reader
	// run holds the latest consecutive bytes that are ASCII text.
	run []byte
}

var errMixedEncodings = errors.New("it starts as UTF-16 and goes on as UTF-8, as when another tool appends to PowerShell's output; " +
	"save each part in a file of its own")

// asciiWord does not occur in the UTF-16 of an alphabet, of kana or of box drawing, because there every second byte is the
// same.
var asciiWord = regexp.MustCompile(`[A-Za-z]{4}`)

func (r *onlyUTF16) Read(buffer []byte) (int, error) {
	// Real Chinese in UTF-16 has much shorter runs of ASCII bytes.
	const longestRun = 40
	n, err := r.Reader.Read(buffer)
	for i, b := range buffer[:n] {
		isText := b <= '~' && isTextByte(b)
		r.run = append(r.run, b)
		if len(r.run) == longestRun && isText && asciiWord.Match(r.run) {
			return i, errMixedEncodings
		}
		if !isText || len(r.run) == longestRun {
			r.run = r.run[:0]
		}
	}
	return n, err
}

func returnsToNewlines(read []byte, err error) error {
	copy(read, bytes.ReplaceAll(read, []byte("\r"), []byte("\n")))
	return err
}

// isBinary reports whether a file has too many control characters to be text. It allows the run of zeros that a power cut
// leaves in a log, and the frame headers in a log from Docker's API.
func isBinary(start []byte) bool {
	start = start[:min(len(start), 8<<10)]
	var controls, text int
	for i, b := range start {
		switch {
		case isTextByte(b) || b == 0x1b:
			text++
		case b != 0 || i == 0 || start[i-1] != 0:
			controls++
		}
	}
	return controls*16 > text
}

func isTextByte(b byte) bool { return b >= ' ' || b == '\n' || b == '\r' || b == '\t' }

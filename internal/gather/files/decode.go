package files

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// otherFormats are binary files that users bring by mistake, with what to do.
var otherFormats = []struct{ magic, advice string }{
	{"LPKSHHRH", "a binary journal; pass the output of journalctl --file instead"},
	{"\xfd7zXZ", "compressed with xz; pipe it through xz -dc"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through zstd -dc"},
	{"7z\xbc\xaf", "a 7-Zip archive; unpack it first"},
	{"Rar!\x1a", "a RAR archive; unpack it first"},
	{"\x89PNG", "a picture; paste the text itself"},
	{"\xff\xd8\xff", "a picture; paste the text itself"},
	{"%PDF-", "a PDF; paste the text itself"},
}

// decode gives the input as UTF-8 with no byte order mark, and its start.
func decode(input *bufio.Reader, start []byte) (*bufio.Reader, []byte, error) {
	for _, format := range otherFormats {
		if bytes.HasPrefix(start, []byte(format.magic)) {
			return nil, nil, fmt.Errorf("%w: %s", errBinary, format.advice)
		}
	}
	if order, ok := utf16Order(start); ok {
		decoder := unicode.UTF16(order, unicode.UseBOM).NewDecoder()
		start, _ = decoder.Bytes(start)
		decoder.Reset()
		input = bufio.NewReaderSize(transform.NewReader(input, decoder), bufferSize)
	} else if rest, marked := bytes.CutPrefix(start, []byte("\ufeff")); marked {
		start = bytes.Clone(rest)
		if _, err := input.Discard(len("\ufeff")); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case len(bytes.TrimSpace(start)) == 0 && len(start) < bufferSize/2:
		return nil, nil, errEmpty
	case isBinary(start):
		return nil, nil, errBinary
	}
	if lines := bytes.TrimSpace(start); bytes.IndexByte(lines, '\n') < 0 && bytes.IndexByte(lines, '\r') >= 0 {
		return bufio.NewReaderSize(bareReturns{input}, bufferSize), bytes.ReplaceAll(start, []byte("\r"), []byte("\n")), nil
	}
	return input, start, nil
}

// bareReturns reads text whose lines end in a carriage return alone.
type bareReturns struct{ io.Reader }

func (r bareReturns) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	for i, b := range buffer[:n] {
		if b == '\r' {
			buffer[i] = '\n'
		}
	}
	return n, err
}

// utf16Order also knows UTF-16 that lost its mark, by the zero in each ASCII character.
func utf16Order(start []byte) (unicode.Endianness, bool) {
	sample := start[:min(len(start), 256)]
	var zeros [2]int
	for i, b := range sample {
		if b == 0 {
			zeros[i%2]++
		}
	}
	most := len(sample) * 2 / 5
	switch {
	case bytes.HasPrefix(start, []byte("\xff\xfe")), zeros[1] > most && zeros[0] == 0:
		return unicode.LittleEndian, true
	case bytes.HasPrefix(start, []byte("\xfe\xff")), zeros[0] > most && zeros[1] == 0:
		return unicode.BigEndian, true
	}
	return unicode.LittleEndian, false
}

// isBinary puts up with the run of zeros that a power cut leaves in a log, and
// with the frame headers in a log taken from Docker's API.
func isBinary(start []byte) bool {
	start = start[:min(len(start), 8<<10)]
	var controls, text int
	for i, b := range start {
		switch {
		case b >= ' ' || b == '\n' || b == '\r' || b == '\t' || b == 0x1b:
			text++
		case b != 0 || i == 0 || start[i-1] != 0:
			controls++
		}
	}
	return controls*16 > text
}

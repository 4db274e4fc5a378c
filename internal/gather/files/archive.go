package files

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
)

// source is an archive's bytes. underlying is the unbuffered reader, which a zip can seek in if it is a file.
type source struct {
	io.Reader
	underlying io.Reader
}

// container returns the function that reads an archive or a compressed file, or nil for any other file.
func (w *walk) container(start []byte) func(Origin, source, int) error {
	for _, format := range compressions {
		if format.starts(start) {
			return func(origin Origin, input source, depth int) error {
				output, err := format.open(w.countInput(input))
				if err != nil {
					return explain(format.name, err)
				}
				return w.readStream(origin, w.limitOutput(format.name, output), depth)
			}
		}
	}
	switch {
	case hasMagic("PK\x03\x04", "PK\x05\x06")(start):
		return w.readZip
	case startsTar(start):
		return w.readTar
	}
	return nil
}

func startsTar(start []byte) bool {
	const magicAt = 257
	return len(start) > magicAt && bytes.HasPrefix(start[magicAt:], []byte("ustar")) && bytes.IndexByte(start[:magicAt], 0) >= 0
}

// anotherTar skips an archive's padding, and reports whether a second archive follows, as when a loop over nodes writes to
// one file.
func anotherTar(rest *bufio.Reader) bool {
	const blockSize = 512
	for {
		block, err := rest.Peek(blockSize)
		if err != nil || len(bytes.TrimLeft(block, "\x00")) > 0 {
			return startsTar(block)
		}
		_, _ = rest.Discard(blockSize) // It is in the buffer.
	}
}

// truncatedError means that an archive or a compressed file ends early. What was read before that is kept.
type truncatedError struct{ format string }

func (e truncatedError) Error() string {
	return fmt.Sprintf("the %s data ends early; was it copied in full?", e.format)
}

// isA reports whether err is or wraps an error of type E.
func isA[E error](err error) bool {
	_, found := errors.AsType[E](err)
	return found
}

// explain rewords a decompressor's error for the user.
func explain(format string, err error) error {
	switch {
	case err == nil, isA[limitError](err), isA[truncatedError](err):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return truncatedError{format}
	case errors.Is(err, zip.ErrAlgorithm):
		return errors.New("it is compressed by a zip method that k3repro cannot read; unpack it first")
	}
	return fmt.Errorf("the %s data is damaged: %w", format, err)
}

// countInput counts the bytes of the outermost archive.
func (w *walk) countInput(input io.Reader) io.Reader {
	if w.size > 0 {
		return input
	}
	w.size = 1
	return filter{input, func(read []byte, err error) error {
		w.size += int64(len(read))
		return err
	}}
}

// limitOutput stops a decompressor that exceeds the limits.
func (w *walk) limitOutput(format string, output io.Reader) io.Reader {
	return filter{output, func(read []byte, err error) error {
		w.expanded += int64(len(read))
		w.expandedLines += int64(bytes.Count(read, []byte("\n")))
		isLarge := w.expanded > w.limits.ratioFrom || w.expandedLines > w.limits.ratioFromLines
		switch {
		case errors.Is(err, io.EOF):
			return err
		case w.expanded > w.limits.expanded:
			return limitError(fmt.Sprintf("it expands to more than %d GiB", w.limits.expanded>>30))
		case isLarge && w.expanded > w.size*w.limits.ratio:
			return limitError(fmt.Sprintf("it expands to more than %d times its size; if that is right, unpack it first", w.limits.ratio))
		}
		return explain(format, err)
	}}
}

func memberOf(archive Origin, name string) (origin Origin, cleanName string) {
	cleanName = strings.TrimPrefix(path.Clean("/"+strings.ReplaceAll(name, `\`, "/")), "/")
	return Origin{Name: archive.Name + ":" + cleanName, Node: archive.Node}, cleanName
}

func (w *walk) readTar(origin Origin, input source, depth int) error {
	outer := &stream{Reader: w.countInput(input), walk: w}
	rest := bufio.NewReader(outer)
	archive := tar.NewReader(rest)
	var links []string
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && anotherTar(rest):
			archive = tar.NewReader(rest)
			continue
		case errors.Is(err, io.EOF):
			// The checksum of a gzip around the archive comes last.
			_, err = io.Copy(io.Discard, outer)
			w.noteLinks(origin.Name, links, archiveLinkAdvice)
			return w.orNothingRead(err)
		case err != nil && outer.err != nil && !errors.Is(outer.err, io.EOF):
			// The error is in the stream that holds the archive.
			return outer.err
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return explain("tar", err)
		case header.Typeflag == tar.TypeSymlink && leavesArchive(header.Name, header.Linkname):
			links = append(links, header.Name)
			continue
		case header.Typeflag != tar.TypeReg:
			continue
		}
		member, name := memberOf(origin, header.Name)
		// Only a sparse member is larger than its bytes in the archive, so only it counts against the limits here.
		var content io.Reader = filter{archive, explainCutMember}
		if header.PAXRecords["GNU.sparse.major"] != "" || header.PAXRecords["GNU.sparse.size"] != "" {
			content = w.limitOutput("tar", archive)
		}
		if err := w.readMember(member, name, func(member Origin) error { return w.readStream(member, content, depth) }); err != nil {
			return err
		}
	}
}

func explainCutMember(_ []byte, err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return truncatedError{"tar"}
	}
	return err
}

func (w *walk) readZip(origin Origin, input source, depth int) error {
	content, size, err := w.seekable(input)
	if err != nil {
		return err
	}
	archive, err := zip.NewReader(content, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return explain("zip", err)
	}
	outermost := w.size == 0
	var links []string
	for _, file := range archive.File {
		if file.Mode()&os.ModeSymlink != 0 && leavesArchive(file.Name, zipLinkTarget(file)) {
			links = append(links, file.Name)
		}
		if !file.Mode().IsRegular() {
			continue
		}
		if outermost {
			w.size = min(size, w.size+int64(min(file.CompressedSize64, uint64(size)))+1)
		}
		member, name := memberOf(origin, file.Name)
		err := w.readMember(member, name, func(member Origin) error {
			if isEncrypted := file.Flags&1 != 0; isEncrypted {
				return errors.New("it is locked with a password; unpack it first")
			}
			output, err := file.Open()
			if err != nil {
				return explain("zip", err)
			}
			defer output.Close()
			return w.readStream(member, w.limitOutput("zip", output), depth)
		})
		if err != nil {
			return err
		}
	}
	w.noteLinks(origin.Name, links, archiveLinkAdvice)
	return w.orNothingRead(nil)
}

// seekable returns the input as a file or in memory, since a zip's index is at its end.
func (w *walk) seekable(input source) (io.ReaderAt, int64, error) {
	if file, ok := input.underlying.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return file, info.Size(), nil
		}
	}
	content, err := w.readAll(input, "a zip in a pipe or in another archive")
	return bytes.NewReader(content), int64(len(content)), err
}

func (w *walk) readAll(input io.Reader, what string) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(input, w.limits.inMemory+1))
	if int64(len(content)) > w.limits.inMemory {
		return nil, fmt.Errorf("%s may be at most %d MiB", what, w.limits.inMemory>>20)
	}
	return content, err
}

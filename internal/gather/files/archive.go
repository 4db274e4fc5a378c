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

// source is a container's bytes. underlying may be a file, which a zip needs.
type source struct {
	io.Reader
	underlying io.Reader
}

// container gives the way to read a file that holds others, or nil.
func (w *walk) container(start []byte) func(Origin, source, int) error {
	for _, format := range compressions {
		if format.starts(start) {
			return func(origin Origin, input source, depth int) error {
				return w.readCompressed(format, origin, input, depth)
			}
		}
	}
	switch {
	case bytes.HasPrefix(start, []byte("PK\x03\x04")) || bytes.HasPrefix(start, []byte("PK\x05\x06")):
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

// anotherTar skips an archive's padding, and reports whether a second follows, as after a loop over nodes.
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

// cutShortError is for an archive or compressed file that ends early. What came before its end still counts.
type cutShortError struct{ format string }

func (e cutShortError) Error() string {
	return fmt.Sprintf("the %s data ends early; was it copied in full?", e.format)
}

func broken(format string, err error) error {
	_, overLimit := errors.AsType[limitError](err)
	_, isCut := errors.AsType[cutShortError](err)
	switch {
	case err == nil || overLimit || isCut:
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return cutShortError{format}
	case errors.Is(err, zip.ErrAlgorithm):
		return errors.New("it is compressed by a zip method that k3repro cannot read; unpack it first")
	}
	return fmt.Errorf("the %s data is damaged: %w", format, err)
}

// countedReader adds what it reads to a total, and stops when check objects.
type countedReader struct {
	io.Reader
	total *int64
	check func(read []byte, err error) error
}

func (r countedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	*r.total += int64(n)
	if r.check != nil && !errors.Is(err, io.EOF) {
		err = r.check(p[:n], err)
	}
	return n, err
}

// compressed counts the outermost container's bytes.
func (w *walk) compressed(input io.Reader) io.Reader {
	if w.size > 0 {
		return input
	}
	w.size = 1
	return countedReader{Reader: input, total: &w.size}
}

// expanding holds a decompressor to the limits.
func (w *walk) expanding(format string, output io.Reader) io.Reader {
	return countedReader{output, &w.expanded, func(read []byte, err error) error {
		w.expandedLines += int64(bytes.Count(read, []byte("\n")))
		isLarge := w.expanded > w.limits.ratioFrom || w.expandedLines > w.limits.ratioFromLines
		switch {
		case w.expanded > w.limits.expanded:
			return limitError(fmt.Sprintf("it expands to more than %d GiB", w.limits.expanded>>30))
		case isLarge && w.expanded > w.size*w.limits.ratio:
			return limitError(fmt.Sprintf("it expands to more than %d times its size; if that is right, unpack it first", w.limits.ratio))
		}
		return broken(format, err)
	}}
}

func (w *walk) readCompressed(format compression, origin Origin, input source, depth int) error {
	output, err := format.open(w.compressed(input))
	if err != nil {
		return broken(format.name, err)
	}
	return w.readStream(origin, w.expanding(format.name, output), depth)
}

func memberOf(archive Origin, name string) (origin Origin, cleanName string) {
	cleanName = strings.TrimPrefix(path.Clean("/"+strings.ReplaceAll(name, `\`, "/")), "/")
	return Origin{Name: archive.Name + ":" + cleanName, Node: archive.Node}, cleanName
}

func (w *walk) readTar(origin Origin, input source, depth int) error {
	failure := &firstError{Reader: w.compressed(input)}
	rest := bufio.NewReader(failure)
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
			_, err = io.Copy(io.Discard, failure)
			w.noteLinks(origin.Name, links, archiveLinkAdvice)
			return w.orNothingRead(err)
		case failure.err != nil && err != nil:
			return failure.err
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return broken("tar", err)
		case header.Typeflag == tar.TypeSymlink && leavesArchive(header.Name, header.Linkname):
			links = append(links, header.Name)
			continue
		case header.Typeflag != tar.TypeReg:
			continue
		}
		member, name := memberOf(origin, header.Name)
		// A sparse member expands too, but counting the others would count them twice.
		var content io.Reader = tarMember{archive}
		if header.PAXRecords["GNU.sparse.major"] != "" || header.PAXRecords["GNU.sparse.size"] != "" {
			content = w.expanding("tar", archive)
		}
		if err := w.readMember(member, name, func(member Origin) error { return w.readStream(member, content, depth) }); err != nil {
			return err
		}
	}
}

// tarMember names the cause when an archive ends inside a member.
type tarMember struct{ io.Reader }

func (m tarMember) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = cutShortError{"tar"}
	}
	return n, err
}

// firstError tells a failure of the stream under an archive from the archive's own.
type firstError struct {
	io.Reader
	err error
}

func (r *firstError) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.Reader.Read(p)
	if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func (w *walk) readZip(origin Origin, input source, depth int) error {
	content, size, err := w.seekable(input)
	if err != nil {
		return err
	}
	archive, err := zip.NewReader(content, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return broken("zip", err)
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
				return broken("zip", err)
			}
			defer output.Close()
			return w.readStream(member, w.expanding("zip", output), depth)
		})
		if err != nil {
			return err
		}
	}
	w.noteLinks(origin.Name, links, archiveLinkAdvice)
	return w.orNothingRead(nil)
}

// seekable is for a zip, whose index is at its end.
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

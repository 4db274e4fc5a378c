package redact

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/gather/saved"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Text is redacted in pieces of whole lines. The pieces are long, because some secrets are recognised by the lines around them.
const usualPiece, longestLine = 4 << 20, 64 << 20

// Result describes what Path wrote.
type Result struct {
	// IsArchive means that the output is a tar.gz, since the input was an archive or a folder.
	IsArchive bool
	// LeftOut are the files that are not in the output, because they hold no text or cannot be read.
	LeftOut []evidence.Gap
	// Kept are names and networks that may be the user's own, and could not be replaced.
	Kept []string
	// Lost and Gained are the findings by which the output's diagnosis differs from the input's.
	Lost, Gained []string
}

// Path writes a file, an archive or a folder to an empty file, with aliases for its names and addresses. It adds them to the map.
func Path(ctx context.Context, path string, out *os.File, aliases *namemap.Map, detectors []detector.Detector) (Result, error) {
	var result Result
	signs := detector.Signs(detectors)
	r, err := newRedactor(aliases, signs)
	if err != nil {
		return result, err
	}
	original := files.New(signs)
	if err := original.ReadPath(ctx, path, ""); err != nil {
		return result, err
	}
	r.learnEvidence(original.Evidence())
	folder := folderName(path)
	r.names.learnText(folder)
	_, err = files.EachText(ctx, path, func(member string, text io.Reader) error {
		result.IsArchive = result.IsArchive || member != ""
		r.learnText(member)
		// The top folder of an archive is named by whoever packed it.
		if top, _, isInFolder := strings.Cut(member, "/"); isInFolder && folder == "" {
			r.names.learnText(top)
		}
		return eachPiece(text,
			func(ev *evidence.Evidence) error { r.learnEvidence(ev); return nil },
			func(piece string) error { r.learnText(piece); return nil })
	})
	r.names.settle()
	if err = errors.Join(err, r.addresses.settle()); err != nil {
		return result, err
	}
	if result.IsArchive {
		result.LeftOut, err = r.writeArchive(ctx, path, folder, out)
	} else {
		_, err = files.EachText(ctx, path, func(_ string, text io.Reader) error { return r.write(out, text) })
	}
	if err != nil {
		return result, err
	}
	result.Kept = r.kept()

	redacted := files.New(signs)
	if err := redacted.ReadGiven(ctx, files.Origin{Name: r.text(path)}, io.NewSectionReader(out, 0, 1<<62)); err != nil {
		return result, fmt.Errorf("the result cannot be read again: %w", err)
	}
	before, after := findingsOf(original.Evidence(), detectors), findingsOf(redacted.Evidence(), detectors)
	result.Lost, result.Gained = surplus(before, after), surplus(after, before)
	return result, nil
}

// folderName returns the name of a folder, or "" for a file. A collector's folder is named after its node.
func folderName(path string) string {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return ""
	}
	absolute, _ := filepath.Abs(path) // The folder has been read.
	return filepath.Base(absolute)
}

// eachPiece passes saved evidence to ofEvidence as a whole, and any other text to ofText in pieces.
func eachPiece(text io.Reader, ofEvidence func(*evidence.Evidence) error, ofText func(string) error) error {
	buffered := bufio.NewReader(text)
	if start, _ := buffered.Peek(buffered.Size()); files.IsSavedEvidence(start) {
		ev, err := saved.Load(buffered)
		if err != nil {
			return err
		}
		return ofEvidence(ev)
	}
	pieces := bufio.NewScanner(buffered)
	pieces.Buffer(nil, longestLine)
	pieces.Split(splitPieces)
	for pieces.Scan() {
		if err := ofText(pieces.Text()); err != nil {
			return err
		}
	}
	if errors.Is(pieces.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("it has a line of more than %d MiB", longestLine>>20)
	}
	return pieces.Err()
}

// splitPieces cuts between two objects of a list where it can, and else between two lines.
func splitPieces(data []byte, atEnd bool) (int, []byte, error) {
	if atEnd && len(data) > 0 {
		return len(data), data, nil
	}
	if len(data) >= usualPiece {
		for _, boundary := range []string{"\n---\n", "\n- apiVersion:", "\n        {\n", "\n"} {
			if at := bytes.LastIndex(data, []byte(boundary)); at > 0 {
				return at + 1, data[:at+1], nil
			}
		}
	}
	return 0, nil, nil
}

func (r *redactor) write(out io.Writer, text io.Reader) error {
	return eachPiece(text,
		func(ev *evidence.Evidence) error { r.evidence(ev); return saved.Write(out, ev) },
		func(piece string) error { _, err := io.WriteString(out, r.text(piece)); return err })
}

// packing matches the file endings of archives, which are dropped because an inner archive becomes a folder.
var packing = regexp.MustCompile(`(?:\.(?:tar|tgz|zip|gz|bz2|xz|zst))+(:|$)`)

// writeArchive writes a tar.gz, without the files' owners and times.
func (r *redactor) writeArchive(ctx context.Context, path, folder string, out io.Writer) ([]evidence.Gap, error) {
	// tar needs a member's size before its content, so each goes through a temporary file.
	spool, err := os.CreateTemp("", "k3repro-redact-")
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return nil, err
	}
	compressed := gzip.NewWriter(out)
	archive := tar.NewWriter(compressed)
	// EachText turns a member's error into a gap and continues. An error in writing must fail the whole command.
	var unwritten error
	gaps, err := files.EachText(ctx, path, func(member string, text io.Reader) error {
		content := io.NewOffsetWriter(spool, 0)
		if err := r.write(content, text); err != nil {
			return err
		}
		size, _ := content.Seek(0, io.SeekCurrent) // It cannot fail.
		name := strings.ReplaceAll(packing.ReplaceAllString(filepath.Join(folder, member), "$1"), ":", "/")
		if unwritten == nil {
			unwritten = archive.WriteHeader(&tar.Header{Name: r.text(name), Mode: 0o644, Size: size, ModTime: time.Unix(0, 0)})
		}
		if unwritten == nil {
			_, unwritten = io.Copy(archive, io.NewSectionReader(spool, 0, size))
		}
		return unwritten
	})
	return gaps, errors.Join(unwritten, err, archive.Close(), compressed.Close())
}

// findingsOf describes each finding without its names and addresses.
func findingsOf(ev *evidence.Evidence, detectors []detector.Detector) (list []string) {
	diagnosis, err := detector.Diagnose(ev, detectors)
	if err != nil {
		return []string{err.Error()}
	}
	for _, f := range diagnosis.Findings {
		words := fmt.Sprintf("%s %s", f.Severity, strings.TrimSuffix(string(f.Detector)+"/"+string(f.Reason), "/"))
		if cause, _, _ := strings.Cut(f.CausedBy, "#"); cause != "" {
			words += " under " + cause
		}
		list = append(list, words)
	}
	return list
}

// surplus removes one occurrence of each of the others from a list, so that the loss of one of two equal findings shows.
func surplus(list, others []string) []string {
	list = slices.Clone(list)
	for _, other := range others {
		if at := slices.Index(list, other); at >= 0 {
			list = slices.Delete(list, at, at+1)
		}
	}
	return list
}

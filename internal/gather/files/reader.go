// Package files turns logs, pasted text, kubectl's output and archives into evidence. It recognises formats by their
// content, and reads everything as a stream.
package files

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/k3repro/k3repro/internal/gather/capture"
	"github.com/k3repro/k3repro/internal/gather/files/configtext"
	"github.com/k3repro/k3repro/internal/gather/files/sightings"
	"github.com/k3repro/k3repro/internal/gather/merge"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Origin says where an input came from.
type Origin struct {
	Name string
	// Node is the node that wrote it, if known.
	Node string
	// Pod is the pod whose log it is, if any.
	Pod evidence.Ref
	// command is the command that printed it, if a collector's layout shows that.
	command string
	// machine is shared by the files of one machine whose name is not known.
	machine string
	// isUnused marks a member of a folder or an archive whose settings no program reads, such as a backup.
	isUnused bool
	// readAt is when it was first read, if that was not now. Logs that state no year are dated by it.
	readAt time.Time
}

func (o Origin) writer() sightings.Writer { return sightings.Writer{Node: o.Node, Pod: o.Pod} }

// Reader gathers evidence from many inputs. It is not safe for concurrent use.
type Reader struct {
	signs  *sightings.Signs
	sought evidence.Sought
	merged *merge.Merger
	now    time.Time
	limits limits
}

// New makes a Reader that looks for signs in all text. marks are the signs that show no fault: an error that has only those
// is still reported as unknown.
func New(signs []evidence.Sign, marks ...evidence.Sign) *Reader {
	return &Reader{
		signs: sightings.Compile(signs, marks, configtext.LogPhrases), sought: evidence.SoughtOf(signs),
		merged: merge.New(), now: time.Now(), limits: defaultLimits,
	}
}

// Read reads one input of any format. An empty one, such as a silent pod's log,
// is no error. What was read before an error is kept.
func (r *Reader) Read(ctx context.Context, origin Origin, input io.Reader) error {
	if err := r.ReadGiven(ctx, origin, input); !errors.Is(err, errEmpty) {
		return err
	}
	return nil
}

// ReadGiven is Read for an input that a user named, which must not be empty.
func (r *Reader) ReadGiven(ctx context.Context, origin Origin, input io.Reader) error {
	w := r.newWalk(ctx)
	return w.finish(origin.Name, w.readStream(origin, input, 0))
}

// Merge adds evidence from elsewhere, such as a live cluster. It does not modify its argument.
func (r *Reader) Merge(more *evidence.Evidence) { r.merged.Add(more) }

// RequireOneMoment fails if the inputs show the cluster, or one of its nodes, at two different times.
func (r *Reader) RequireOneMoment(planned ...merge.Moment) error {
	return r.merged.RequireOneMoment(planned...)
}

// Snapshot returns the input that holds a whole cluster at one time, if there is one.
func (r *Reader) Snapshot() (moment merge.Moment, found bool) { return r.merged.Snapshot() }

// Evidence returns all that was read so far.
func (r *Reader) Evidence() *evidence.Evidence {
	ev := r.merged.Evidence()
	placeByName(ev)
	return ev
}

// limits are stated in docs/diagnose.md.
type limits struct {
	line, nesting int
	// expanded is the most bytes that one input's archives may unpack to. ratio is the highest compression ratio, and
	// applies once there are ratioFrom bytes or ratioFromLines lines.
	expanded, ratio, ratioFrom, ratioFromLines int64
	members                                    int
	// inMemory bounds what cannot be streamed: a zip in a pipe, and saved evidence.
	inMemory int64
}

var defaultLimits = limits{
	line: 16 << 20, nesting: 5, expanded: 64 << 30, ratio: 500, ratioFrom: 256 << 20, ratioFromLines: 2_000_000,
	members: 500_000, inMemory: 512 << 20,
}

var (
	errEmpty  = errors.New("it is empty")
	errBinary = errors.New("it is a binary file, not text (UTF-8, or UTF-16 with its byte order mark) or a known archive")
)

// limitError stops the reading of a whole input. Other errors lose only one member.
type limitError string

func (e limitError) Error() string { return string(e) }

const bufferSize = 64 << 10

// buffers hold a stream before and after it is decoded.
type buffers struct{ raw, text *bufio.Reader }

// buffersAt reuses the buffers of one nesting depth. Allocating them costs more than reading a small file.
func (w *walk) buffersAt(depth int) buffers {
	for len(w.buffers) <= depth {
		w.buffers = append(w.buffers, buffers{bufio.NewReaderSize(nil, bufferSize), bufio.NewReaderSize(nil, bufferSize)})
	}
	return w.buffers[depth]
}

// readStream reads one file or member. depth is the number of archives around it.
func (w *walk) readStream(origin Origin, input io.Reader, depth int) error {
	buffers := w.buffersAt(depth)
	start, err := peek(buffers.raw, &stream{Reader: input, walk: w})
	if err != nil {
		return err
	}
	if open := w.container(start); open != nil {
		if depth >= w.limits.nesting {
			return fmt.Errorf("its archives are nested more than %d deep", w.limits.nesting)
		}
		return open(origin, source{buffers.raw, input}, depth+1)
	}
	buffered, start, err := decode(buffers.text, buffers.raw, start)
	switch {
	case err != nil:
		return err
	case w.visit != nil:
		return w.visit(origin, buffered)
	case IsSavedEvidence(start):
		return w.readSavedEvidence(origin, buffered)
	case capture.In(start):
		return w.readCaptures(origin, buffered)
	case w.run.isTrialLog(origin):
		return w.holdTrialLog(origin, buffered)
	case isRunReport(origin, start):
		return w.readRunReport(origin, buffered)
	}
	found, err := w.readText(origin, buffered, start)
	w.merged.Add(found)
	w.searched = true
	return err
}

// stream stops between reads when the context ends. It repeats its first error, because a bufio.Reader reports an error only
// once, and so does a terminal at the end of its input.
type stream struct {
	io.Reader
	walk *walk
	err  error
}

func (s *stream) Read(p []byte) (n int, err error) {
	if s.err = cmp.Or(s.walk.ctx.Err(), s.err); s.err == nil {
		n, s.err = s.Reader.Read(p)
	}
	return n, s.err
}

// filter passes the result of each read to a function, which may change the bytes and returns the error to report.
type filter struct {
	io.Reader
	apply func(read []byte, err error) error
}

func (f filter) Read(p []byte) (int, error) {
	n, err := f.Reader.Read(p)
	return n, f.apply(p[:n], err)
}

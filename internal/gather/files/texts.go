package files

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// EachText unpacks a file, an archive or a folder within the limits of reading, and gives each text in it as UTF-8.
// A member's name is its path in the input, and is empty if the input is one text. The gaps are the members that hold no text,
// or for which each gave an error.
func EachText(ctx context.Context, path string, each func(member string, text io.Reader) error) ([]evidence.Gap, error) {
	w, origin := New(nil).newWalk(ctx), Origin{Name: filepath.Clean(path)}
	w.visit = func(member Origin, text io.Reader) error {
		return each(strings.TrimLeft(strings.TrimPrefix(member.Name, origin.Name), ":/"), text)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
	case info.IsDir():
		// The names of the members of "." would not start with it.
		if origin.Name, err = filepath.Abs(path); err == nil {
			err = w.readFolder(origin)
		}
	default:
		err = readFile(path, func(file io.Reader) error { return w.readStream(origin, file, 0) })
	}
	return w.merged.Gaps(), withoutPath(err)
}

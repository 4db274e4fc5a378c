package files

import (
	"archive/zip"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Links below a folder or in an archive are not followed. One that stays inside would count a file twice, and
// one that leaves could make someone else's bundle read this machine's files.

// leavesFolder reports whether a link leads to anything but a file or a folder under root.
func leavesFolder(root, link string, entry fs.DirEntry) bool {
	if entry.Type()&os.ModeSymlink == 0 {
		return false
	}
	target, err := filepath.EvalSymlinks(link)
	if err == nil {
		target, err = filepath.Rel(root, target)
	}
	return err != nil || !filepath.IsLocal(target)
}

func leavesArchive(link, target string) bool {
	return path.IsAbs(target) || !filepath.IsLocal(path.Join(path.Dir(link), target))
}

// zipLinkTarget gives the root for a link that cannot be read, so that it counts as leaving.
func zipLinkTarget(link *zip.File) string {
	const longestPath = 4096
	content, err := link.Open()
	if err != nil {
		return "/"
	}
	defer content.Close()
	target, err := io.ReadAll(io.LimitReader(content, longestPath))
	if err != nil {
		return "/"
	}
	return string(target)
}

// noteLinks gives one Gap for all the links that leave a folder or an archive.
func (w *walk) noteLinks(container string, links []string, advice string) {
	if len(links) == 0 {
		return
	}
	const named = 3
	w.merged.Add(&evidence.Evidence{Gaps: []evidence.Gap{{
		What:   say.ListUpTo(named, links),
		Reason: say.Count(len(links), "link") + say.Agree(len(links), " was", " were") + " not followed out of " + container + "; " + advice,
	}}})
}

const (
	folderLinkAdvice  = "a link is read if you name it, as with FOLDER/*"
	archiveLinkAdvice = "pack the files themselves, as with tar -h"
)

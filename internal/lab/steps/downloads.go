package steps

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
)

// lookups finds failed downloads in the log of the lab's name server. So it does not matter which program tried one, or whether
// its errors were hidden.
type lookups struct {
	cluster *cluster.Cluster
	// known failed before the first step, or have been reported.
	known map[string]bool
}

func (l *lookups) start(ctx context.Context, c *cluster.Cluster) (err error) {
	if l.known == nil {
		l.cluster = c
		l.known, err = c.UnresolvedNames(ctx)
	}
	return err
}

// addDownloads adds the downloads of a job to what its machine has recorded.
func (l *lookups) addDownloads(ctx context.Context, w watched, output string, recorded []cluster.Untried) ([]cluster.Untried, error) {
	unresolved, err := l.cluster.UnresolvedNames(ctx)
	for _, name := range slices.Sorted(maps.Keys(unresolved)) {
		if l.known[name] || !w.names(name, output) {
			continue
		}
		l.known[name] = true
		isRecorded := slices.ContainsFunc(recorded, func(u cluster.Untried) bool { return strings.Contains(u.What, name) })
		if !isRecorded && !l.isInANamespace(ctx, name) {
			recorded = append(recorded, cluster.Untried{Kind: cluster.UntriedDownload, What: name})
		}
	}
	return recorded, err
}

// isInANamespace is true for a name such as web.shop. A pod asks the outside for it while that Service does not exist.
func (l *lookups) isInANamespace(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, err := l.cluster.API().Client.CoreV1().Namespaces().Get(ctx, name[strings.LastIndex(name, ".")+1:], metav1.GetOptions{})
	return err == nil
}

// names reports whether the job's output, or its texts outside comments, name a host. Other lookups are those of pods.
func (w watched) names(host, output string) bool {
	named := regexp.MustCompile(`(?im)^([^#\n]*[^\w.#\n-])?` + regexp.QuoteMeta(host) + `\.?($|[^\w.-])`)
	return named.MatchString(output) || slices.ContainsFunc(w.sources, func(s source) bool { return named.MatchString(s.text) })
}

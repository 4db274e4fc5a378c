package stock

import (
	"archive/tar"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

var fakeKinds = []string{"Node", "Secret", "ConfigMap", "Service", "PersistentVolume", "Event", "Pod", "Ingress", "CustomResourceDefinition"}

// fakeAPI serves objects in pages. Each is YAML that begins with its kind, as in "Secret {metadata: {name: a}}".
// Its group of metrics never answers.
func fakeAPI(t testing.TB, objects ...string) *rest.Config {
	t.Helper()
	lists := map[string][]json.RawMessage{}
	for _, object := range objects {
		kind, fields, _ := strings.Cut(object, " {")
		data, err := yaml.YAMLToJSON([]byte("{apiVersion: v1, kind: " + kind + ", " + fields))
		require.NoError(t, err)
		resource := strings.ToLower(kind) + "s"
		lists[resource] = append(lists[resource], data)
	}
	resources := metav1.APIResourceList{GroupVersion: "v1"}
	for _, kind := range fakeKinds {
		resources.APIResources = append(resources.APIResources, metav1.APIResource{Name: strings.ToLower(kind) + "s", Kind: kind, Verbs: []string{"list", "delete"}})
	}
	metrics := metav1.GroupVersionForDiscovery{GroupVersion: "metrics.k8s.io/v1beta1", Version: "v1beta1"}
	answers := map[string]any{
		"/api":    metav1.APIVersions{Versions: []string{"v1"}},
		"/apis":   metav1.APIGroupList{Groups: []metav1.APIGroup{{Name: "metrics.k8s.io", Versions: []metav1.GroupVersionForDiscovery{metrics}}}},
		"/api/v1": resources,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := answers[r.URL.Path]
		if strings.HasPrefix(r.URL.Path, "/api/v1/") {
			all := lists[path.Base(r.URL.Path)]
			first, _ := strconv.Atoi(r.FormValue("continue"))
			limit, _ := strconv.Atoi(r.FormValue("limit"))
			end, meta := min(first+limit, len(all)), metav1.ListMeta{}
			if end < len(all) {
				meta.Continue = strconv.Itoa(end)
			}
			answer = map[string]any{"apiVersion": "v1", "kind": "List", "metadata": meta, "items": all[first:end]}
		}
		if answer == nil {
			http.Error(w, "no endpoints", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer)
	}))
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL}
}

// fakeNode holds what node.sh prints, by section, and the node's files, by path.
type fakeNode map[string]string

func (n fakeNode) shell(_ context.Context, _ io.Reader, stdout, stderr io.Writer, _ ...string) error {
	_ = tar.NewWriter(stdout).Close()
	for name, text := range n {
		if !path.IsAbs(name) {
			fmt.Fprintf(stderr, "k3repro section %s\n%s\n", name, text)
			continue
		}
		mode := int64(0o644)
		if strings.HasSuffix(name, ".env") {
			mode = 0o600
		}
		archive := tar.NewWriter(stdout) // As if find had run tar for each file.
		_ = archive.WriteHeader(&tar.Header{Name: name[1:], Mode: mode, Size: int64(len(text))})
		_, _ = io.WriteString(archive, text)
		_ = archive.Close()
	}
	fmt.Fprintln(stderr, "k3repro section end")
	return nil
}

func ofObjects(t testing.TB, objects ...string) Stock {
	t.Helper()
	taken, err := Take(t.Context(), Cluster{Config: fakeAPI(t, objects...)})
	require.NoError(t, err)
	return taken
}

func ofNodes(t *testing.T, nodes map[string]fakeNode) Stock {
	t.Helper()
	c := Cluster{Config: fakeAPI(t), Nodes: map[string]Shell{}}
	for name, node := range nodes {
		c.Nodes[name] = node.shell
	}
	taken, err := Take(t.Context(), c)
	require.NoError(t, err)
	return taken
}

func ofNode(t *testing.T, node fakeNode) Stock {
	t.Helper()
	return ofNodes(t, map[string]fakeNode{"a": node})
}

// told is the differences as a report would have them.
func told(before, after Stock) string {
	var text strings.Builder
	for _, change := range Describe(Compare(before, after)) {
		fmt.Fprintln(&text, strings.TrimSpace(fmt.Sprintf("%s %s\n%s", change.Action, change.Subject(), change.Diff)))
	}
	return text.String()
}

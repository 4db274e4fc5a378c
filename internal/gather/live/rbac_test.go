package live

import (
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// permission names a request as RBAC sees it.
func permission(r *http.Request) string {
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	group := ""
	switch {
	case parts[0] == "api":
		parts = parts[2:]
	case len(parts) > 3:
		group, parts = parts[1], parts[3:]
	default:
		return "get " + r.URL.Path
	}
	switch {
	case len(parts) == 5:
		return "get :" + parts[2] + "/" + parts[4]
	case len(parts) == 4:
		return "get :" + parts[2] + " " + parts[3]
	case r.URL.Query().Has("watch"):
		return "watch " + group + ":" + parts[0]
	}
	return "list " + group + ":" + parts[0]
}

func permissions(rule rbacv1.PolicyRule) []string {
	targets := slices.Clone(rule.NonResourceURLs)
	for _, group := range rule.APIGroups {
		for _, resource := range rule.Resources {
			if rule.ResourceNames == nil {
				targets = append(targets, group+":"+resource)
			}
			for _, name := range rule.ResourceNames {
				targets = append(targets, group+":"+resource+" "+name)
			}
		}
	}
	var all []string
	for _, verb := range rule.Verbs {
		for _, target := range targets {
			all = append(all, verb+" "+target)
		}
	}
	return all
}

func TestTheRoleGrantsExactlyTheRequestsMade(t *testing.T) {
	manifest, err := os.ReadFile("../../../deploy/rbac.yaml")
	require.NoError(t, err)
	documents := strings.Split(string(manifest), "\n---\n")
	require.Len(t, documents, 3)
	var role rbacv1.ClusterRole
	var binding rbacv1.ClusterRoleBinding
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[1]), &role))
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[2]), &binding))
	assert.Equal(t, role.Name, binding.RoleRef.Name)
	assert.Equal(t, []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "kube-system", Name: "k3repro-reader"}}, binding.Subjects)
	var granted []string
	for _, rule := range role.Rules {
		granted = append(granted, permissions(rule)...)
	}

	s := newAPIServer(t)
	s.handle(storagePath, nil)
	s.set("/api/v1/pods", podOn("a", "fleet-agent-0", "{name: agent, state: {running: {}}}"))
	collect(t, s, recordLogs(new([]string)))
	startWatch(t, s)
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		used := map[string]bool{}
		for _, r := range s.seen() {
			used[permission(r)] = true
			assert.Equal(t, http.MethodGet, r.Method)
			assert.NotContains(t, r.URL.Path, "secret")
			assert.Equal(t, strings.HasPrefix(permission(r), "list "), r.URL.Query().Has("limit"), r.URL)
		}
		assert.ElementsMatch(t, granted, slices.Collect(maps.Keys(used)))
	}, 10*time.Second, 5*time.Millisecond)
}

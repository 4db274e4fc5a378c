package objects

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnAgentsWayToItsServer(t *testing.T) {
	const (
		pod   = `spec: {hostAliases: [{hostnames: [%s]}], containers: [{env: [{name: CATTLE_SERVER, value: "https://r.corp.test"}, %s]}]}`
		proxy = `{name: HTTPS_PROXY, value: "http://me:hunter2@proxy:3128"}`
	)
	for name, c := range map[string]struct {
		alias, env string
		indirect   bool
	}{
		"direct":                     {},
		"a proxy":                    {env: proxy, indirect: true},
		"a proxy from a Secret":      {env: `{name: https_proxy, valueFrom: {secretKeyRef: {name: a, key: b}}}`, indirect: true},
		"an empty proxy":             {env: `{name: HTTPS_PROXY}`},
		"a proxy for plain HTTP":     {env: `{name: HTTP_PROXY, value: proxy}`},
		"an exception for it":        {env: proxy + `, {name: NO_PROXY, value: "10.0.0.0/8,.corp.test"}`},
		"an exception for another":   {env: proxy + `, {name: NO_PROXY, value: .svc}`, indirect: true},
		"a host alias":               {alias: "r.corp.test", indirect: true},
		"a host alias for elsewhere": {alias: "db.corp.test"},
	} {
		ev := read(t, "Pod", "metadata: {name: agent}\n"+fmt.Sprintf(pod, c.alias, c.env))
		assert.Equal(t, c.indirect, ev.Pods[0].ManagementIndirect, name)
		assert.NotContains(t, fmt.Sprint(ev), "hunter2", name)
	}
}

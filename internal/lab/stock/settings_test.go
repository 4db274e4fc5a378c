package stock

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/result"
)

// droppedFrom returns the paths that an object has lost, in a stock that also holds the others.
func droppedFrom(others Stock, object Object, before, after string) string {
	key := Key{result.ObjectChange, API, object.Kind + " " + object.Name}
	others.Items[key] = Item{Text: "spec: {" + after + "}", Object: object}
	settings := others.DroppedSettings(key, Item{Text: "spec: {" + before + "}"})
	return strings.Join(lists.Map(settings, func(s Setting) string { return strings.TrimPrefix(s.Path, "spec.") }), " ")
}

func TestWhichChangedValuesAreDroppedSettings(t *testing.T) {
	for _, test := range []struct{ before, after, dropped string }{
		{"externalTrafficPolicy: Local", "externalTrafficPolicy: Cluster", "externalTrafficPolicy"},
		{"externalTrafficPolicy: Cluster", "externalTrafficPolicy: Local", ""},
		{"sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 10800}}", "sessionAffinity: None", "sessionAffinity"},
		{"reclaimPolicy: Retain", "reclaimPolicy: Delete", "reclaimPolicy"},
		{"replicas: 3", "replicas: 1", "replicas"},
		{"replicas: 3", "replicas: 2", ""},
		{"replicas: 1", "replicas: 1", ""},
		{"strategy: {type: Recreate}", "strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%}}", "strategy.type"},
		{"rollingUpdate: {maxUnavailable: 0}", "rollingUpdate: {maxUnavailable: 25%}", "rollingUpdate.maxUnavailable"},
		{"labels: {replicas: '3'}", "labels: {replicas: '1'}", ""},
		{"image: a:1, imagePullPolicy: Always", "image: a:1, imagePullPolicy: IfNotPresent", "imagePullPolicy"},
		{"image: a:latest, imagePullPolicy: Always", "image: a:1, imagePullPolicy: IfNotPresent", ""},

		{"clusterIP: 10.43.0.5, clusterIPs: [10.43.0.5]", "clusterIP: 10.43.0.6, clusterIPs: [10.43.0.6]", ""},
		{"clusterIP: None, clusterIPs: [None]", "clusterIP: 10.43.0.6, clusterIPs: [10.43.0.6]", "clusterIP"},
		{"healthCheckNodePort: 30001, ports: [{nodePort: 30002}]", "healthCheckNodePort: 30003, ports: [{nodePort: 30004}]", ""},
		{"type: NodePort, externalTrafficPolicy: Cluster, ports: [{port: 80, nodePort: 30002}]", "type: ClusterIP, ports: [{port: 80}]", "type"},

		{"ports: [{port: 80, targetPort: 8080}]", "ports: [{port: 80, targetPort: 80}]", "ports.targetPort"},
		{"ports: [{port: 80, targetPort: 80}]", "ports: [{port: 81, targetPort: 81}]", ""},
		{"ports: [{name: http, port: 80}]", "ports: [{port: 80}]", ""},
		{"ports: [{name: dns, protocol: UDP}]", "ports: [{protocol: TCP}]", "ports.protocol"},
		{"ports: [{name: http, port: 80}, {name: tls, port: 443}]", "ports: [{name: http, port: 80}]", "ports.tls"},
	} {
		assert.Equal(t, test.dropped, droppedFrom(New(), Object{Kind: "Service"}, test.before, test.after), test)
	}
}

func TestTheNameOfAnOnlyPortMattersIfAnIngressUsesIt(t *testing.T) {
	for backend, dropped := range map[string]string{
		"{service: {name: web, port: {name: http}}}": "ports.http",
		"{services: [{name: web, port: http}]}":      "ports.http",
		"{service: {name: web, port: {number: 80}}}": "",
		"{service: {name: api, port: {name: http}}}": "",
	} {
		others := ofObjects(t, "Ingress {metadata: {name: front, namespace: shop}, spec: "+backend+"}")
		web := Object{Kind: "Service", Namespace: "shop", Name: "web"}
		assert.Equal(t, dropped, droppedFrom(others, web, "ports: [{name: http, port: 80}]", "ports: [{port: 80}]"), backend)
	}
}

func TestACustomResourceHasTheDefaultsOfItsDefinition(t *testing.T) {
	definitions := ofObjects(t, `CustomResourceDefinition {metadata: {name: caches.example.test},
		spec: {names: {kind: Cache}, properties: {mode: {type: string, default: memory}, size: {default: 2}}}}`)
	cache := Object{Group: "example.test", Kind: "Cache"}
	assert.Equal(t, "mode size", droppedFrom(definitions, cache, "mode: disk, size: 5, replicas: 3", "mode: memory, size: 2, replicas: 1"))
}

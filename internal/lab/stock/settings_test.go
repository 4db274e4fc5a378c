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
	for _, test := range []struct{ kind, before, after, dropped string }{
		{"Service", "externalTrafficPolicy: Local", "externalTrafficPolicy: Cluster", "externalTrafficPolicy"},
		{"Service", "externalTrafficPolicy: Cluster", "externalTrafficPolicy: Local", ""},
		{"Service", "sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 10800}}", "sessionAffinity: None", "sessionAffinity"},
		{"StorageClass", "reclaimPolicy: Retain", "reclaimPolicy: Delete", "reclaimPolicy"},
		{"Deployment", "replicas: 3", "replicas: 1", "replicas"},
		{"Deployment", "replicas: 3", "replicas: 2", ""},
		{"Deployment", "replicas: 1", "replicas: 1", ""},
		{"Deployment", "strategy: {type: Recreate}", "strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%}}", "strategy.type"},
		{"Deployment", "rollingUpdate: {maxUnavailable: 0}", "rollingUpdate: {maxUnavailable: 25%}", "rollingUpdate.maxUnavailable"},
		{"Deployment", "labels: {replicas: '3'}", "labels: {replicas: '1'}", ""},
		{"Deployment", "image: a:1, imagePullPolicy: Always", "image: a:1, imagePullPolicy: IfNotPresent", "imagePullPolicy"},
		{"Deployment", "image: a:latest, imagePullPolicy: Always", "image: a:1, imagePullPolicy: IfNotPresent", ""},

		{"Deployment", "timeoutSeconds: 5", "timeoutSeconds: 1", "timeoutSeconds"},
		{"Deployment", "timeoutSeconds: 5", "timeoutSeconds: 10", ""},
		{"ValidatingWebhookConfiguration", "timeoutSeconds: 5", "timeoutSeconds: 10", "timeoutSeconds"},
		{"ValidatingWebhookConfiguration", "timeoutSeconds: 5", "timeoutSeconds: 1", ""},
		{"DaemonSet", "maxUnavailable: 2", "maxUnavailable: 1", "maxUnavailable"},
		{"Deployment", "maxUnavailable: 2", "maxUnavailable: 1", ""},
		{"Secret", "type: kubernetes.io/dockerconfigjson", "type: Opaque", "type"},

		{"Service", "clusterIP: 10.43.0.5, clusterIPs: [10.43.0.5]", "clusterIP: 10.43.0.6, clusterIPs: [10.43.0.6]", ""},
		{"Service", "clusterIP: None, clusterIPs: [None]", "clusterIP: 10.43.0.6, clusterIPs: [10.43.0.6]", "clusterIP"},
		{"Service", "healthCheckNodePort: 30001, ports: [{nodePort: 30002}]", "healthCheckNodePort: 30003, ports: [{nodePort: 30004}]", ""},
		{"Service", "type: NodePort, externalTrafficPolicy: Cluster, ports: [{port: 80, nodePort: 30002}]", "type: ClusterIP, ports: [{port: 80}]", "type"},

		{"Service", "ports: [{port: 80, targetPort: 8080}]", "ports: [{port: 80, targetPort: 80}]", "ports.targetPort"},
		{"Service", "ports: [{port: 80, targetPort: 80}]", "ports: [{port: 81, targetPort: 81}]", ""},
		{"Service", "ports: [{name: http, port: 80}]", "ports: [{port: 80}]", ""},
		{"Service", "ports: [{name: dns, protocol: UDP}]", "ports: [{protocol: TCP}]", "ports.protocol"},
		{"Service", "ports: [{name: http, port: 80}, {name: tls, port: 443}]", "ports: [{name: http, port: 80}]", "ports.tls"},
	} {
		assert.Equal(t, test.dropped, droppedFrom(New(), Object{Kind: test.kind}, test.before, test.after), test)
	}
}

func TestTheNameOfAnOnlyPortMattersIfAnIngressUsesIt(t *testing.T) {
	for backend, dropped := range map[string]string{
		"{service: {name: web, port: {name: http}}}":             "ports.http",
		"{services: [{name: web, port: http}]}":                  "ports.http",
		"{services: [{name: web, namespace: shop, port: http}]}": "ports.http",
		"{service: {name: web, port: {number: 80}}}":             "",
		"{service: {name: api, port: {name: http}}}":             "",
	} {
		others := ofObjects(t, "Ingress {metadata: {name: front, namespace: shop}, spec: "+backend+"}")
		web := Object{Kind: "Service", Namespace: "shop", Name: "web"}
		assert.Equal(t, dropped, droppedFrom(others, web, "ports: [{name: http, port: 80}]", "ports: [{port: 80}]"), backend)
	}
}

func TestAnIngressRouteCanUseAPortOfAnotherNamespace(t *testing.T) {
	for namespace, dropped := range map[string]string{"shop": "ports.http", "blog": ""} {
		others := ofObjects(t, "Ingress {metadata: {name: a, namespace: edge}, services: [{name: web, namespace: "+namespace+", port: http}]}")
		web := Object{Kind: "Service", Namespace: "shop", Name: "web"}
		assert.Equal(t, dropped, droppedFrom(others, web, "ports: [{name: http, port: 80}]", "ports: [{port: 80}]"), namespace)
	}
}

func TestANamedTargetPortMayBecomeItsNumber(t *testing.T) {
	for _, test := range []struct{ app, port, dropped string }{
		{"web", "name: http, containerPort: 80", ""},
		{"web", "name: http, containerPort: 8080", "ports.targetPort"},
		{"web", "name: admin, containerPort: 80", "ports.targetPort"},
		{"api", "name: http, containerPort: 80", "ports.targetPort"},
	} {
		others := New()
		others.Items[Key{Name: "Deployment shop/a"}] = Item{
			Object: Object{Kind: "Deployment", Namespace: "shop"},
			Text:   "spec: {template: {metadata: {labels: {app: " + test.app + "}}, spec: {containers: [{ports: [{" + test.port + "}]}]}}}",
		}
		const spec = "selector: {app: web}, ports: [{port: 80, targetPort: "
		assert.Equal(t, test.dropped, droppedFrom(others, Object{Kind: "Service", Namespace: "shop"}, spec+"http}]", spec+"80}]"), test)
	}
}

func TestACustomResourceHasTheDefaultsOfItsDefinition(t *testing.T) {
	definitions := ofObjects(t, `CustomResourceDefinition {metadata: {name: caches.example.test},
		spec: {names: {kind: Cache}, properties: {mode: {type: string, default: memory}, size: {default: 2}}}}`)
	cache := Object{Group: "example.test", Kind: "Cache"}
	assert.Equal(t, "mode size", droppedFrom(definitions, cache, "mode: disk, size: 5, replicas: 3", "mode: memory, size: 2, replicas: 1"))
}

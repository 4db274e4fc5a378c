package stock

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"
)

var (
	// commandRecords are annotations in which kubectl records a command. They set nothing.
	commandRecords = []string{"kubectl.kubernetes.io/restartedAt", "kubernetes.io/change-cause"}
	// allocatedFields get a new value from the API, if the object needs one.
	allocatedFields = []string{"clusterIPs", "nodePort", "healthCheckNodePort"}
	// modeOf maps a field that only some modes have to the field beside it that selects the mode.
	modeOf = map[string]string{
		"rollingUpdate": "type", "externalTrafficPolicy": "type", "allocateLoadBalancerNodePorts": "type",
		"sessionAffinityConfig": "sessionAffinity",
	}
	// freeForm matches the paths of maps whose keys the user chooses. The API fills in nothing there.
	freeForm = regexp.MustCompile(`(^|\.)(data|labels|annotations|matchLabels|selector|nodeSelector|parameters)$`)
)

// builtInDefaults are the values that the API fills in, by the kinds that have them.
var builtInDefaults = map[string][]string{
	"Service": {
		"type: ClusterIP", "externalTrafficPolicy: Cluster", "internalTrafficPolicy: Cluster", "ipFamilyPolicy: SingleStack",
		"sessionAffinity: None", "timeoutSeconds: 10800", "protocol: TCP", "allocateLoadBalancerNodePorts: true",
	},
	"Secret": {"type: Opaque"},

	"Deployment StatefulSet DaemonSet": {"type: RollingUpdate", "revisionHistoryLimit: 10"},

	"Deployment":  {"replicas: 1", "maxSurge: 25%", "maxUnavailable: 25%", "progressDeadlineSeconds: 600"},
	"StatefulSet": {"replicas: 1", "partition: 0", "podManagementPolicy: OrderedReady", "whenDeleted: Retain", "whenScaled: Retain"},
	"DaemonSet":   {"maxSurge: 0", "maxUnavailable: 1"},
	"CronJob":     {"concurrencyPolicy: Allow", "suspend: false", "successfulJobsHistoryLimit: 3", "failedJobsHistoryLimit: 1"},
	"Deployment StatefulSet DaemonSet CronJob": {
		"dnsPolicy: ClusterFirst", "restartPolicy: Always", "schedulerName: default-scheduler", "terminationGracePeriodSeconds: 30",
		"imagePullPolicy: IfNotPresent", "imagePullPolicy: Always", "terminationMessagePolicy: File", "defaultMode: 420", "protocol: TCP",
		"scheme: HTTP", "path: /", "timeoutSeconds: 1", "periodSeconds: 10", "successThreshold: 1", "failureThreshold: 3",
	},
	"HorizontalPodAutoscaler": {"minReplicas: 1"},
	"PriorityClass":           {"preemptionPolicy: PreemptLowerPriority"},

	"StorageClass":          {"reclaimPolicy: Delete", "volumeBindingMode: Immediate"},
	"PersistentVolume":      {"persistentVolumeReclaimPolicy: Retain", "volumeMode: Filesystem"},
	"PersistentVolumeClaim": {"storageClassName: local-path", "volumeMode: Filesystem"},
	"CSIDriver":             {"attachRequired: true"},

	"MutatingWebhookConfiguration ValidatingWebhookConfiguration ValidatingAdmissionPolicy": {
		"failurePolicy: Fail", "matchPolicy: Equivalent", "reinvocationPolicy: Never", "timeoutSeconds: 10",
	},
}

// schemaDefault matches a field and its default in the text of a CustomResourceDefinition.
var schemaDefault = regexp.MustCompile(`(?m)(\w+):\n +default: "?(.*?)"?$`)

// Setting is a field of an object, or an entry in one of its lists.
type Setting struct {
	// Path is like spec.template.spec.nodeSelector. An entry without a name has its place in the list, as in args[2].
	Path string
	// Terms are its name, and the names and values inside it. They are not masked.
	Terms []string
	// Reset is set if the field is still there, with the value that the API fills in.
	Reset *Reset
}

// Reset is the change of a field to its default.
type Reset struct{ Field, Old, Default string }

// DroppedSettings returns the settings that an object had, and that in this stock are gone or have their default. It leaves out
// those inside another dropped one.
func (s Stock) DroppedSettings(key Key, before Item) []Setting {
	// An object's text is YAML that this package wrote.
	var old, now any
	after := s.Items[key]
	_, _ = yaml.Unmarshal([]byte(before.Text), &old), yaml.Unmarshal([]byte(after.Text), &now)
	return recreated{s, after, s.defaultsOf(after.Object)}.dropped("", "", old, now)
}

// NamesOfKind returns the names of the objects of a kind, in all namespaces.
func (s Stock) NamesOfKind(kind string) (names []string) {
	for _, item := range s.Items {
		if item.Object.Kind == kind {
			names = append(names, item.Object.Name)
		}
	}
	return names
}

// defaultsOf returns the defaults of an object's kind. Those of a custom resource are in its definition.
func (s Stock) defaultsOf(object Object) (defaults []string) {
	for _, item := range s.Items {
		isOfGroup := item.Object.Kind == "CustomResourceDefinition" && strings.HasSuffix(item.Object.Name, "."+object.Group)
		if isOfGroup && strings.Contains(item.Text, " kind: "+object.Kind+"\n") {
			for _, match := range schemaDefault.FindAllStringSubmatch(item.Text, -1) {
				defaults = append(defaults, match[1]+": "+match[2])
			}
			return defaults
		}
	}
	for kinds, values := range builtInDefaults {
		if slices.Contains(strings.Fields(kinds), object.Kind) {
			defaults = append(defaults, values...)
		}
	}
	return defaults
}

// recreated compares the fields of an object with those of its predecessor.
type recreated struct {
	stock    Stock
	item     Item
	defaults []string
}

func (r recreated) dropped(path, name string, before, after any) []Setting {
	old, now := childrenOf(before), childrenOf(after)
	// A Service's only port needs no name, unless an Ingress uses it.
	if oldPort, newPort := onlyEntry(before), onlyEntry(after); path == "spec.ports" && oldPort != nil && newPort != nil {
		if portName, _ := oldPort["name"].(string); !r.isUsedByIngress(portName) {
			delete(oldPort, "name")
			old, now = oldPort, newPort
		}
	}
	all := droppedEntries(path, name, before, after)
	for _, field := range slices.Sorted(maps.Keys(old)) {
		setting := Setting{Path: strings.TrimPrefix(path+"."+field, "."), Terms: append(termsOf(old[field]), field)}
		mode, dependsOnMode := modeOf[field]
		hasNewMode := dependsOnMode && isSet(now[mode]) && !reflect.DeepEqual(old[mode], now[mode])
		switch {
		case !isSet(old[field]) || slices.Contains(allocatedFields, field):
		case !isSet(now[field]):
			if !hasNewMode {
				all = append(all, setting)
			}
		case !freeForm.MatchString(path) && r.isReset(field, old, now):
			setting.Reset = &Reset{field, fmt.Sprint(old[field]), fmt.Sprint(now[field])}
			all = append(all, setting)
		default:
			all = append(all, r.dropped(setting.Path, field, old[field], now[field])...)
		}
	}
	return all
}

// isReset reports whether a field had a value of its own, and now has the one that the API fills in.
func (r recreated) isReset(field string, old, now map[string]any) bool {
	same := reflect.DeepEqual
	switch {
	case same(old[field], now[field]):
		return false
	case field == "clusterIP":
		return old[field] == corev1.ClusterIPNone
	case field == "targetPort":
		return same(now[field], now["port"]) && !same(old[field], old["port"]) && !r.podsDeclare(old[field], now[field])
	case field == "imagePullPolicy" && !same(old["image"], now["image"]): // Its default depends on the image's tag.
		return false
	}
	return slices.Contains(r.defaults, fmt.Sprintf("%s: %v", field, now[field]))
}

// podsDeclare reports whether a workload that the Service selects gives this name to this port number.
func (r recreated) podsDeclare(name, number any) bool {
	var service corev1.Service
	_ = yaml.Unmarshal([]byte(r.item.Text), &service) // This package wrote the text.
	isThePort := func(port corev1.ContainerPort) bool {
		return name == port.Name && number == float64(port.ContainerPort)
	}
	hasThePort := func(container corev1.Container) bool { return slices.ContainsFunc(container.Ports, isThePort) }
	for _, item := range r.stock.Items {
		var workload appsv1.Deployment // A StatefulSet and a DaemonSet have their template in the same place.
		if item.Object.Namespace != r.item.Object.Namespace || yaml.Unmarshal([]byte(item.Text), &workload) != nil {
			continue
		}
		pod := workload.Spec.Template
		isSelected := labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
		if isSelected && slices.ContainsFunc(pod.Spec.Containers, hasThePort) {
			return true
		}
	}
	return false
}

// isUsedByIngress reports whether an Ingress, or Traefik's IngressRoute, names the Service and a port with this name.
func (r recreated) isUsedByIngress(portName string) bool {
	service, port := r.item.Object, regexp.MustCompile(`port:\s+(name: )?`+regexp.QuoteMeta(portName)+`\n`)
	for _, item := range r.stock.Items {
		isInReach := item.Object.Namespace == service.Namespace || strings.Contains(item.Text, " namespace: "+service.Namespace+"\n")
		namesService := isInReach && strings.Contains(item.Text, " name: "+service.Name+"\n")
		if strings.HasPrefix(item.Object.Kind, "Ingress") && namesService && port.MatchString(item.Text) {
			return true
		}
	}
	return false
}

// onlyEntry returns the fields of a list's only entry, or nil.
func onlyEntry(value any) map[string]any {
	if list, _ := value.([]any); len(list) == 1 {
		return childrenOf(list[0])
	}
	return nil
}

// droppedEntries returns the entries without a name that a list has lost. In a list that is as long as before, they count as
// changed.
func droppedEntries(path, name string, before, after any) (all []Setting) {
	old, _ := before.([]any)
	now, _ := after.([]any)
	for i, entry := range old {
		isKept := slices.ContainsFunc(now, func(other any) bool { return reflect.DeepEqual(entry, other) })
		if len(now) < len(old) && !isKept && childrenOf(entry)["name"] == nil {
			all = append(all, Setting{Path: fmt.Sprintf("%s[%d]", path, i), Terms: append(termsOf(entry), name)})
		}
	}
	return all
}

func termsOf(value any) (terms []string) {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			if terms = append(terms, termsOf(field)...); name != "name" {
				terms = append(terms, name)
			}
		}
	case []any:
		for _, entry := range value {
			terms = append(terms, termsOf(entry)...)
		}
	case string:
		if flag, _, _ := strings.Cut(value, "="); flag != "true" && flag != "false" {
			terms = append(terms, strings.TrimLeft(flag, "-"))
		}
	}
	return terms
}

// childrenOf returns the fields of a map, or the entries of a list that have a name.
func childrenOf(value any) map[string]any {
	children := map[string]any{}
	switch value := value.(type) {
	case map[string]any:
		maps.Copy(children, value)
		maps.DeleteFunc(children, func(name string, _ any) bool { return slices.Contains(commandRecords, name) })
	case []any:
		for _, entry := range value {
			if name, isNamed := childrenOf(entry)["name"].(string); isNamed {
				children[name] = entry
			}
		}
	}
	return children
}

// isSet reports whether a value is more than null or a map of such values.
func isSet(value any) bool {
	if _, isMap := value.(map[string]any); isMap {
		return slices.ContainsFunc(slices.Collect(maps.Values(childrenOf(value))), isSet)
	}
	return value != nil
}

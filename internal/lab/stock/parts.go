package stock

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/result"
)

// PolicyKind is the kind of a network policy.
const PolicyKind = "NetworkPolicy"

// commandRecords are annotations in which kubectl records a command. They set nothing.
var commandRecords = []string{"kubectl.kubernetes.io/restartedAt", "kubernetes.io/change-cause"}

// dependOnType are the fields that only some types of a strategy or a Service can have.
var dependOnType = []string{"rollingUpdate", "externalTrafficPolicy", "allocateLoadBalancerNodePorts", "healthCheckNodePort"}

// Setting is a field of an object, or an entry in one of its lists.
type Setting struct {
	// Path is like spec.template.spec.nodeSelector. An entry without a name has its place in the list, as in args[2].
	Path string
	// Terms are its name, and the names and values inside it. They are not masked.
	Terms []string
}

// DroppedSettings returns the settings that an object had and no longer has. It leaves out those inside another dropped one.
func DroppedSettings(before, after Item) []Setting {
	// An object's text is YAML that this package wrote.
	var old, now any
	_, _ = yaml.Unmarshal([]byte(before.Text), &old), yaml.Unmarshal([]byte(after.Text), &now)
	return dropped("", "", old, now)
}

func dropped(path, name string, before, after any) []Setting {
	all := droppedEntries(path, name, before, after)
	old, now := childrenOf(before), childrenOf(after)
	hasNewType := !reflect.DeepEqual(old["type"], now["type"]) && isSet(now["type"])
	for _, child := range slices.Sorted(maps.Keys(old)) {
		childPath := strings.TrimPrefix(path+"."+child, ".")
		if isSet(now[child]) {
			all = append(all, dropped(childPath, child, old[child], now[child])...)
		} else if isSet(old[child]) && (!hasNewType || !slices.Contains(dependOnType, child)) {
			all = append(all, Setting{Path: childPath, Terms: append(termsOf(old[child]), child)})
		}
	}
	return all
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

// Policies returns the network policies of a namespace, each with its name and spec.
func (s Stock) Policies(namespace string) (all []networkingv1.NetworkPolicy) {
	for _, item := range s.Items {
		var policy networkingv1.NetworkPolicy
		isPolicy := item.Object.Kind == PolicyKind && item.Object.Group == networkingv1.GroupName
		if isPolicy && item.Object.Namespace == namespace && yaml.Unmarshal([]byte(item.Text), &policy) == nil {
			policy.Name = item.Object.Name
			all = append(all, policy)
		}
	}
	slices.SortFunc(all, func(a, b networkingv1.NetworkPolicy) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Link returns the name of the network link that the item is, or "".
func (k Key) Link() string {
	if name, isLink := strings.CutPrefix(k.Name, linkPrefix); isLink && k.Kind == result.NetworkChange {
		return name
	}
	return ""
}

// EndedVPN returns the name of a VPN's link that is now gone, down or without an address. For any other difference it returns "".
func (d Difference) EndedVPN() string {
	isUp := func(link Item) bool { return link.Text != "" && !strings.Contains(link.Text, linkIsDown) }
	link, isAddresses := strings.CutPrefix(d.Name, addressesOf)
	switch {
	case isAddresses && facts.IsVPNDevice(link) && d.Action == result.Removed:
		return link
	case facts.IsVPNDevice(d.Link()) && isUp(d.Before) && !isUp(d.After):
		return d.Link()
	}
	return ""
}

package redact

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// walk visits every value of the evidence by reflection, so that a new field is redacted without a change here. visit gets a
// pointer and the name of the field, or the struct's type for a field called Name. It returns true to skip the value's
// parts.
func walk(value reflect.Value, field string, visit func(pointer any, field string) bool) {
	if visit(value.Addr().Interface(), field) {
		return
	}
	switch value.Kind() {
	case reflect.Pointer:
		if !value.IsNil() {
			walk(value.Elem(), field, visit)
		}
	case reflect.Struct:
		for inner, part := range value.Fields() {
			if inner.Name == "Name" {
				walk(part, value.Type().Name(), visit)
			} else if inner.IsExported() {
				walk(part, inner.Name, visit)
			}
		}
	case reflect.Slice:
		for i := range value.Len() {
			walk(value.Index(i), field, visit)
		}
	case reflect.Map:
		for _, key := range value.MapKeys() {
			item := reflect.New(value.Type().Elem()).Elem()
			item.Set(value.MapIndex(key))
			walk(item, key.String(), visit)
			value.SetMapIndex(key, item)
		}
	default:
	}
}

// The fields that hold only names, as walk calls them. Those in lower case are the fields of sightings.
var (
	hostFields = []string{"Hostname", "Names", "node"}
	nameFields = strings.Fields(`Namespace Pod Service LocalVolume LocalVolumes Taints Search Programs Hooks CNIConfig namespace pod
		Interface Device Master In Out Table Chain Target Set`)
)

func (r *redactor) learnEvidence(ev *evidence.Evidence) {
	walk(reflect.ValueOf(ev).Elem(), "", func(pointer any, field string) bool {
		switch value := pointer.(type) {
		case *string:
			r.learnField(field, *value)
		case *[]string:
			// A flag and its value are two items.
			if slices.ContainsFunc(*value, func(item string) bool { return strings.HasPrefix(item, "--") }) {
				r.learnText(strings.Join(*value, " "))
			}
		case *netip.Addr:
			r.addresses.see(facts.Single(value.Unmap()))
		case *netip.Prefix:
			r.addresses.see(*value)
		case *evidence.Value:
			r.addresses.seeRange(value.First, value.Last)
		case *evidence.SweepAttempt:
			r.names.learnNode(value.From)
		case *evidence.Ref:
			if value.Kind == "Node" {
				r.names.learn(namemap.Node, value.Name)
			} else {
				r.names.learn(namemap.Other, value.Name)
			}
		case *evidence.HostValue:
			r.learnText(value.Name + "=" + value.Value)
		case *evidence.FlannelStore:
			r.addresses.seeRange(value.SubnetMin, value.SubnetMax)
		}
		return false
	})
	r.joinNeighbours(capacity.RangesOf(ev))
}

func (r *redactor) learnField(field, text string) {
	switch {
	case field == "Node":
		r.names.learnNode(text)
	case slices.Contains(hostFields, field):
		r.names.learn(namemap.Node, text)
	case slices.Contains(nameFields, field):
		r.names.learn(namemap.Other, text)
	}
	r.learnText(text)
}

// joinNeighbours makes the pod range move together with a service range next to it, so that widening the pod range still
// causes the same overlap.
func (r *redactor) joinNeighbours(ranges capacity.Ranges) {
	const near = 2
	for _, pool := range ranges.Pools {
		for _, services := range ranges.Services {
			if services.Addr().BitLen() != pool.Range.Addr().BitLen() {
				continue
			}
			if both := enclosing(pool.Range.Addr(), services.Addr()); both.Bits() >= pool.Range.Bits()-near {
				r.addresses.see(both)
			}
		}
	}
}

// evidence redacts plain strings and addresses. A string of a named type, such as a status, is never a name.
func (r *redactor) evidence(ev *evidence.Evidence) {
	walk(reflect.ValueOf(ev).Elem(), "", func(pointer any, _ string) bool {
		switch value := pointer.(type) {
		case *string:
			*value = r.text(*value)
		case *netip.Addr:
			if value.IsValid() {
				*value = r.addresses.alias(facts.Single(value.Unmap())).Addr()
			}
		case *netip.Prefix:
			if value.IsValid() {
				*value = r.addresses.alias(*value)
			}
		case *evidence.Value:
			// A region does not move, even if a block that moves starts at the same address.
			if whole, isPrefix := netipx.IPRangeFrom(value.First, value.Last).Prefix(); isPrefix && r.addresses.alias(whole) == whole {
				return true
			}
		case *evidence.Sought:
			return true
		}
		return false
	})
}

// Package objects turns Kubernetes objects into evidence.
//
// It decodes into small structs of its own, not Kubernetes' API types: they
// accept every version of an object and half-pasted ones, and skip the bulk.
package objects

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// Add appends the evidence in one object to ev. kind is a parameter because the items of an API list lack it. known is false
// for a kind that holds no evidence. Add does not look for duplicates, and changes nothing on error.
func Add(ev *evidence.Evidence, source evidence.Source, kind string, objectJSON []byte) (known bool, err error) {
	if read := readers[kind]; read != nil {
		return read(ev, source, kind, objectJSON)
	}
	return false, nil
}

var readers = map[string]func(*evidence.Evidence, evidence.Source, string, []byte) (bool, error){
	"Node": add[node], "Pod": add[pod], "Event": add[event], "Service": add[service],
	"ConfigMap": add[configMap], "PersistentVolume": add[volume],
	"Deployment": add[workload], "DaemonSet": add[workload], "StatefulSet": add[workload], "ReplicaSet": add[workload],
}

type object interface {
	head() header
	addTo(ev *evidence.Evidence, source evidence.Source, kind string)
}

func add[T object](ev *evidence.Evidence, source evidence.Source, kind string, objectJSON []byte) (bool, error) {
	var decoded T
	err := json.Unmarshal(objectJSON, &decoded)
	if !decoded.head().isBuiltIn() {
		return false, nil
	}
	if err == nil && kind != "Event" && decoded.head().Metadata.Name == "" {
		err = errors.New("it has no name")
	}
	if err != nil {
		return true, fmt.Errorf("reading a %s: %w", kind, err)
	}
	decoded.addTo(ev, source, kind)
	return true, nil
}

type header struct {
	APIVersion string `json:"apiVersion"`
	Metadata   struct {
		Name        text            `json:"name"`
		Namespace   text            `json:"namespace"`
		UID         text            `json:"uid"`
		Generation  int64           `json:"generation"`
		Created     timestamp       `json:"creationTimestamp"`
		Deleted     timestamp       `json:"deletionTimestamp"`
		Labels      map[string]text `json:"labels"`
		Annotations map[string]text `json:"annotations"`
		Owners      []struct {
			Kind       string `json:"kind"`
			Name       text   `json:"name"`
			Controller bool   `json:"controller"`
		} `json:"ownerReferences"`
	} `json:"metadata"`
}

func (h header) ref(kind string) evidence.Ref {
	return evidence.Ref{Kind: kind, Namespace: string(h.Metadata.Namespace), Name: string(h.Metadata.Name)}
}

func (h header) head() header { return h }

// isBuiltIn is false for a custom resource that shares a built-in kind's name, such as Longhorn's Node or Knative's Service.
func (h header) isBuiltIn() bool {
	group, _, grouped := strings.Cut(h.APIVersion, "/")
	return !grouped || slices.Contains([]string{"apps", "extensions", "events.k8s.io"}, group)
}

func (h header) owner() evidence.Ref {
	var owner evidence.Ref
	for i, o := range h.Metadata.Owners {
		if i == 0 || o.Controller {
			owner = evidence.Ref{Kind: o.Kind, Namespace: string(h.Metadata.Namespace), Name: string(o.Name)}
		}
	}
	if owner.Kind == "Node" {
		owner.Namespace = ""
	}
	return owner
}

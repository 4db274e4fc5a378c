// Package stock records what a cluster holds: its objects, and each node's files, volumes, rules, units and network settings.
// Comparing two stocks shows what a fix changed and what it destroyed. Whatever a healthy cluster changes by itself is left out.
package stock

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/k3repro/k3repro/pkg/result"
)

// API is the source name of the API server. All other sources are nodes.
const API = "the API"

// Key identifies an item.
type Key struct {
	Kind result.ChangeKind
	// Source is a node's name, or API.
	Source string
	Name   string
}

// Item is the state of an object, file, volume, rule table, unit or network setting.
type Item struct {
	// Text is what is compared. It is not masked.
	Text string
	// Secret keeps Text out of every report.
	Secret bool
	// Transient items appear and disappear by themselves, so only a change of their value counts.
	Transient bool
	// Object is set for an object of the API.
	Object Object
	// Header and Data are set for a file that can be copied to another node.
	Header *tar.Header
	Data   []byte
}

// Object identifies an API object, and says whether removing it loses anything.
type Object struct {
	Group, Kind, Namespace, Name string
	UID                          types.UID
	// Release is the Helm release that it is part of.
	Release string
	// Expendable objects are recreated automatically, or end by themselves.
	Expendable bool
	// Written is the time of its last change, to the second.
	Written time.Time
}

// Port is a port that a node listens on, on an address other than loopback.
type Port struct {
	// Source is API for a NodePort.
	Source   string
	Protocol string
	Number   int
}

// Stock is a cluster at one moment.
type Stock struct {
	Items map[Key]Item
	// Read holds the sources that could be read.
	Read  map[string]bool
	Ports map[Port]bool
	// Pods holds the labels of each pod that a network policy can isolate, by namespace. They are not compared.
	Pods map[string][]labels.Set
	// Boots counts how often each node has booted.
	Boots map[string]int
	// volumes are the folders on the nodes that objects keep data in.
	volumes map[string]bool
	// unreadGroups are the API groups whose server or webhook did not answer.
	unreadGroups map[string]bool
}

// New returns an empty stock.
func New() Stock {
	return Stock{
		Items: map[Key]Item{}, Read: map[string]bool{}, Ports: map[Port]bool{}, Pods: map[string][]labels.Set{},
		volumes: map[string]bool{}, unreadGroups: map[string]bool{},
	}
}

// Shell runs a command on a node.
type Shell func(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer, command ...string) error

// Cluster says how to reach the cluster that Take reads.
type Cluster struct {
	// Config is nil while the API does not answer.
	Config *rest.Config
	Nodes  map[string]Shell
	Boots  map[string]int
	// Volumes are folders to check, in addition to those of k3s's local-path provisioner.
	Volumes []string
}

// Take reads the API and all nodes in parallel. With an error, the stock still holds the sources that could be read.
func Take(ctx context.Context, c Cluster) (Stock, error) {
	all := New()
	all.Boots = c.Boots
	var errs []error
	var mu sync.Mutex
	var reads sync.WaitGroup
	read := func(source string, fill func(Stock) error) {
		reads.Go(func() {
			part := New()
			err := fill(part)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", source, err))
				return
			}
			part.Read[source] = true
			all.FillFrom(part, source)
		})
	}
	read(API, func(part Stock) error { return part.readObjects(ctx, c.Config) })
	for name, shell := range c.Nodes {
		read(name, func(part Stock) error { return part.readNode(ctx, name, shell, c.Volumes) })
	}
	reads.Wait()
	return all, errors.Join(errs...)
}

// FillFrom copies a source from another stock, if this one could not read it.
func (s Stock) FillFrom(other Stock, source string) {
	if s.Read[source] || !other.Read[source] {
		return
	}
	s.Read[source] = true
	for key, item := range other.Items {
		if key.Source == source {
			s.Items[key] = item
		}
	}
	for port := range other.Ports {
		if port.Source == source {
			s.Ports[port] = true
		}
	}
	if source == API {
		maps.Copy(s.Pods, other.Pods)
		maps.Copy(s.volumes, other.volumes)
		maps.Copy(s.unreadGroups, other.unreadGroups)
	}
}

// Volumes returns the folders on the nodes that objects keep data in.
func (s Stock) Volumes() []string { return slices.Sorted(maps.Keys(s.volumes)) }

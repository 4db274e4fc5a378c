package sweep

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// observer holds the sweep's pods and events, as two watches deliver them.
type observer struct {
	mu sync.Mutex
	// pods are by group and name. events are the latest by group and reason.
	pods   map[string]map[string]*corev1.Pod
	events map[string]map[string]*corev1.Event
	// progressed is when a pod last appeared or changed its phase.
	progressed time.Time
}

func newObserver() *observer {
	return &observer{pods: map[string]map[string]*corev1.Pod{}, events: map[string]map[string]*corev1.Event{}}
}

type watcher func(context.Context, metav1.ListOptions) (watch.Interface, error)

func (s *Sweep) observe(ctx, background context.Context) error {
	// A server that does not answer the opening of a watch is given up with the rest.
	defer context.AfterFunc(ctx, s.stopBackground)()
	defer time.AfterFunc(requestLimit, s.stopBackground).Stop()
	pods := metav1.ListOptions{LabelSelector: sweepLabel + "=" + s.id}
	if err := s.follow(background, s.client.CoreV1().Pods(s.namespace).Watch, pods); err != nil {
		return err
	}
	return s.follow(background, s.client.CoreV1().Events(s.namespace).Watch, metav1.ListOptions{})
}

// follow opens a watch, and again whenever it ends. Version 0 begins with all that exists, from the server's cache.
func (s *Sweep) follow(ctx context.Context, open watcher, options metav1.ListOptions) error {
	options.ResourceVersion = "0"
	stream, err := open(ctx, options)
	if err != nil {
		return err
	}
	s.background.Go(func() {
		for {
			if err == nil {
				for change := range stream.ResultChan() {
					s.record(change)
				}
				stream.Stop()
			}
			if pause(ctx, time.Second) != nil {
				return
			}
			stream, err = open(ctx, options)
		}
	})
	return nil
}

func (s *Sweep) record(change watch.Event) {
	o := s.seen
	o.mu.Lock()
	defer o.mu.Unlock()
	switch object := change.Object.(type) {
	case *corev1.Pod:
		group := object.Labels[groupLabel]
		if before := o.pods[group][object.Name]; before == nil || before.Status.Phase != object.Status.Phase {
			o.progressed = time.Now()
		}
		put(o.pods, group, object.Name, object)
		if change.Type == watch.Deleted {
			delete(o.pods[group], object.Name)
		}
	case *corev1.Event:
		if group, ours := s.groupOf(object.InvolvedObject.Name); ours && change.Type != watch.Deleted {
			put(o.events, group, object.Reason, object)
		}
	}
}

func put[T any](groups map[string]map[string]T, group, key string, value T) {
	if groups[group] == nil {
		groups[group] = map[string]T{}
	}
	groups[group][key] = value
}

// groupOf cuts off what controllers add to the names of a Deployment's ReplicaSets and pods.
func (s *Sweep) groupOf(name string) (string, bool) {
	rest, ours := strings.CutPrefix(name, s.id+"-")
	if strings.HasPrefix(rest, "host-") {
		return name, ours
	}
	index, _, _ := strings.Cut(rest, "-")
	return s.id + "-" + index, ours
}

// podsOf are in the order of their names.
func (o *observer) podsOf(group string) []*corev1.Pod {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.SortedFunc(maps.Values(o.pods[group]), func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
}

func (o *observer) running(group string) []*corev1.Pod {
	return slices.DeleteFunc(o.podsOf(group), func(pod *corev1.Pod) bool {
		statuses := pod.Status.ContainerStatuses
		return pod.DeletionTimestamp != nil || pod.Status.PodIP == "" || len(statuses) == 0 ||
			slices.ContainsFunc(statuses, func(status corev1.ContainerStatus) bool { return status.State.Running == nil })
	})
}

func (o *observer) event(group, reason string) *corev1.Event {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.events[group][reason]
}

func (o *observer) lastProgress() time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.progressed
}

func (o *observer) anyPods() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, group := range o.pods {
		if len(group) > 0 {
			return true
		}
	}
	return false
}

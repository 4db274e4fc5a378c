package sweep

import (
	"context"
	"fmt"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	timerName = "timer"
	// timerLead is how long the pods stay after their sweep is killed.
	timerLead     = 30 * time.Second
	timerInterval = 2 * time.Second
	// Another sweep counts as abandoned if its timer is not extended for abandonedAfter. This does not depend on its clock.
	abandonedAfter = 5 * timerInterval
)

// startTimer creates the Job that owns the other objects, and keeps extending its deadline in the background.
func (s *Sweep) startTimer(ctx, background context.Context) ([]metav1.OwnerReference, error) {
	jobs, began := s.client.BatchV1().Jobs(s.namespace), time.Now()
	job, err := post(ctx, jobs.Create, s.timer(), nil)
	if err != nil {
		return nil, err
	}
	extend := func(ctx context.Context) (*batchv1.Job, error) {
		patch := fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%.0f}}`, (time.Since(began) + timerLead).Seconds())
		return jobs.Patch(ctx, timerName, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if _, err := request(ctx, extend); err != nil {
		return nil, err
	}
	s.background.Go(func() {
		for pause(background, timerInterval) == nil {
			_, _ = request(background, extend) // The next extension makes up for a failed one.
		}
	})
	return []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID}}, nil
}

// otherSweeps records the namespaces of other sweeps when this one started, with the generation of each timer Job.
type otherSweeps struct {
	timers map[string]int64
	seen   time.Time
}

// findOtherSweeps omits the namespaces that it cannot read, so they are never removed.
func (s *Sweep) findOtherSweeps(ctx context.Context) otherSweeps {
	timers := map[string]int64{}
	labelled := metav1.ListOptions{LabelSelector: sweepLabel}
	_ = EachListed(ctx, labelled, s.client.CoreV1().Namespaces().List, func(namespace *corev1.Namespace) {
		// Kubernetes finishes deleting a namespace by itself, unless an aggregated API is down.
		isGoingAway := namespace.DeletionTimestamp != nil && !waitsOnlyForDiscovery(namespace)
		if isGoingAway || !strings.HasPrefix(namespace.Name, namespacePrefix) {
			return
		}
		if generation, err := s.timerGeneration(ctx, namespace.Name); err == nil {
			timers[namespace.Name] = generation
		}
	})
	return otherSweeps{timers, time.Now()}
}

// timerGeneration returns 0 if the timer has expired or was never created.
func (s *Sweep) timerGeneration(ctx context.Context, namespace string) (int64, error) {
	job, err := request(ctx, func(ctx context.Context) (*batchv1.Job, error) {
		return s.client.BatchV1().Jobs(namespace).Get(ctx, timerName, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return job.Generation, nil
}

// isAbandoned reports whether another sweep has stopped extending its timer. It may wait for up to abandonedAfter.
func (s *Sweep) isAbandoned(ctx context.Context, namespace string) bool {
	for {
		waited := time.Since(s.others.seen)
		if generation, err := s.timerGeneration(ctx, namespace); err != nil || generation != s.others.timers[namespace] {
			// If the timer is gone, it has expired or its own sweep is removing the namespace.
			return err == nil && generation == 0
		}
		if waited >= abandonedAfter {
			return true
		}
		if pause(ctx, min(timerInterval, abandonedAfter-waited)) != nil {
			return false
		}
	}
}

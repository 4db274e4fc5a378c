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
	// timerLead is how long the pods outlive a sweep that was killed.
	timerLead     = 30 * time.Second
	timerInterval = 2 * time.Second
	// abandonedAfter is how long another sweep's timer must stand still. No two clocks are compared.
	abandonedAfter = 5 * timerInterval
)

// startTimer makes the Job that owns the other objects, and keeps putting off its deadline.
func (s *Sweep) startTimer(ctx, background context.Context) ([]metav1.OwnerReference, error) {
	jobs, began := s.client.BatchV1().Jobs(s.namespace), time.Now()
	job, err := post(ctx, jobs.Create, s.timer(), nil)
	if err != nil {
		return nil, err
	}
	putOff := func(ctx context.Context) (*batchv1.Job, error) {
		patch := fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%.0f}}`, (time.Since(began) + timerLead).Seconds())
		return jobs.Patch(ctx, timerName, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if _, err := request(ctx, putOff); err != nil {
		return nil, err
	}
	s.background.Go(func() {
		for pause(background, timerInterval) == nil {
			_, _ = request(background, putOff) // The next one makes up for it.
		}
	})
	return []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID}}, nil
}

// otherSweeps are the namespaces that were there when this one began, with their timers' generations.
type otherSweeps struct {
	timers map[string]int64
	seen   time.Time
}

// findOtherSweeps skips what it cannot read, which is then left alone.
func (s *Sweep) findOtherSweeps(ctx context.Context) otherSweeps {
	timers := map[string]int64{}
	_ = eachListed(ctx, metav1.ListOptions{LabelSelector: sweepLabel}, s.client.CoreV1().Namespaces().List, func(namespace *corev1.Namespace) {
		// One that is being deleted needs no help, unless an aggregated API holds it up.
		if !strings.HasPrefix(namespace.Name, namespacePrefix) || namespace.DeletionTimestamp != nil && !waitsOnlyForDiscovery(namespace) {
			return
		}
		if generation, err := s.timerGeneration(ctx, namespace.Name); err == nil {
			timers[namespace.Name] = generation
		}
	})
	return otherSweeps{timers, time.Now()}
}

// timerGeneration is 0 for a timer that has run out or was never made.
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

// isAbandoned waits, if this sweep was too short to tell.
func (s *Sweep) isAbandoned(ctx context.Context, namespace string) bool {
	for {
		waited := time.Since(s.others.seen)
		if generation, err := s.timerGeneration(ctx, namespace); err != nil || generation != s.others.timers[namespace] {
			// A timer that has gone meanwhile has run out, or its sweep is removing the namespace anyway.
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

// Package symptom watches a cluster for the symptoms that a scenario declares.
package symptom

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// Sources are where symptoms show.
type Sources struct {
	Cluster *cluster.Cluster
	Monitor *probe.Monitor
	// Sweep runs one, and gives the failures that the healthy cluster did not have.
	Sweep func(context.Context) ([]evidence.SweepResult, error)
}

// scene is what one look can see.
type scene struct {
	Sources
	events []*corev1.Event
	// sweepFailures are set for the one look that follows a sweep.
	sweepFailures []evidence.SweepResult
}

// matcher finds one kind of symptom.
type matcher interface {
	// occurrences counts the messages that are new since the last call, or is 1 for a state that holds.
	occurrences(scene) (int, evidence.Quote)
	fmt.Stringer
}

type tally struct {
	matcher
	needed, seen int
	quote        evidence.Quote
}

// Watcher counts the occurrences of symptoms.
type Watcher struct {
	scene scene
	// feed is nil when no symptom is an event.
	feed    *eventFeed
	tallies []*tally
}

// NewWatcher has seen nothing yet, so its first look counts all that has ever
// happened. It lasts as long as life.
func NewWatcher(life context.Context, sources Sources, symptoms []scenario.Symptom) *Watcher {
	w := &Watcher{scene: scene{Sources: sources}}
	for _, s := range symptoms {
		t := &tally{needed: 1}
		switch {
		case s.Event != nil:
			t.matcher, t.needed = newEventMatcher(*s.Event), max(1, s.Event.Times)
			w.feed = &eventFeed{life: life}
		case s.Log != nil:
			t.matcher = newLogMatcher(*s.Log)
		case s.Node != nil:
			t.matcher = nodeMatcher(*s.Node)
		case s.Pod != nil:
			t.matcher = podMatcher(*s.Pod)
		case s.ProbeFails != nil:
			t.matcher = probeMatcher(*s.ProbeFails)
		case s.CheckFails != "":
			t.matcher = checkMatcher(s.CheckFails)
		case s.SweepFails != "":
			t.matcher = sweepMatcher(s.SweepFails)
		}
		w.tallies = append(w.tallies, t)
	}
	return w
}

// Look returns the symptoms that have occurred since the last look.
func (w *Watcher) Look(ctx context.Context) (occurred []string, err error) {
	if w.feed != nil {
		w.scene.events, err = w.feed.all(ctx, w.scene.Cluster.API())
	}
	for _, t := range w.tallies {
		if count, quote := t.occurrences(w.scene); count > 0 {
			quote.Text = safetext.Clean(quote.Text)
			t.seen, t.quote = t.seen+count, quote
			occurred = append(occurred, t.String())
		}
	}
	return occurred, err
}

// Forget discounts all that has happened so far. A healthy boot shows some symptoms too.
func (w *Watcher) Forget(ctx context.Context) error {
	_, err := w.Look(ctx)
	for _, t := range w.tallies {
		t.seen = 0
	}
	return err
}

// AllSeen looks, and returns an error that names the symptoms not yet seen.
func (w *Watcher) AllSeen(ctx context.Context) error {
	_, lookErr := w.Look(ctx)
	if w.awaitsOnlyTheSweep() {
		if w.scene.sweepFailures, lookErr = w.scene.Sweep(ctx); lookErr == nil {
			_, lookErr = w.Look(ctx)
		}
		w.scene.sweepFailures = nil
	}
	var missing []string
	for _, t := range w.tallies {
		if t.seen < t.needed {
			missing = append(missing, t.String())
		}
	}
	if len(missing) == 0 {
		return nil
	}
	poll.Announce(ctx, strings.Join(missing, "; "))
	if lookErr != nil {
		return fmt.Errorf("not seen: %s (the cluster cannot be read: %w)", strings.Join(missing, "; "), lookErr)
	}
	return fmt.Errorf("not seen: %s", strings.Join(missing, "; "))
}

// awaitsOnlyTheSweep puts a sweep, which takes seconds, after all else has been seen.
func (w *Watcher) awaitsOnlyTheSweep() (awaits bool) {
	for _, t := range w.tallies {
		if t.seen >= t.needed {
			continue
		}
		if _, awaits = t.matcher.(sweepMatcher); !awaits {
			return false
		}
	}
	return awaits
}

// Quotes show the symptoms that were seen.
func (w *Watcher) Quotes() []evidence.Quote {
	var quotes []evidence.Quote
	for _, t := range w.tallies {
		if t.seen > 0 {
			quotes = append(quotes, t.quote)
		}
	}
	return quotes
}

// describe joins a noun with the qualifiers whose values are set. Pairs are a label and a value.
func describe(noun string, pairs ...string) string {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			noun += fmt.Sprintf(" %s %q", pair[0], pair[1])
		}
	}
	return noun
}

func quote(source, text string) evidence.Quote {
	return evidence.Quote{Source: evidence.Source{Name: source}, Text: text}
}

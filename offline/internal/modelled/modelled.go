// Package modelled marks the moments at which the launcher's own code stands in for a mechanism of k3s.
package modelled

import "log/slog"

// Note logs a mechanism, in words that k3repro repeats among the caveats of a verdict.
func Note(mechanism string, attributes ...any) {
	slog.With("models", mechanism).Info("The launcher stands in for k3s", attributes...)
}

package sweep

import (
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// outcome is how an attempt ended, or what keeps it from being made. Its zero value is "nothing yet".
type outcome struct {
	status evidence.SweepStatus
	detail string
	// retry is set if another try could end differently.
	retry bool
	// optional is set if it was not asked for, or does not apply.
	optional bool
}

var passed = outcome{status: evidence.SweepPassed}

func (o outcome) known() bool { return o.status != "" }

func (o outcome) failed() bool { return o.status == evidence.SweepFailed }

func failed(format string, args ...any) outcome {
	return outcome{status: evidence.SweepFailed, detail: fmt.Sprintf(format, args...)}
}

func notChecked(format string, args ...any) outcome {
	return outcome{status: evidence.SweepNotChecked, detail: fmt.Sprintf(format, args...)}
}

func optional(format string, args ...any) outcome {
	return outcome{status: evidence.SweepNotChecked, detail: fmt.Sprintf(format, args...), optional: true}
}

// because is the outcome of an attempt that this obstacle keeps from being made. It lasts as long as the obstacle does.
func (o outcome) because(format string, args ...any) outcome {
	o.status, o.detail = evidence.SweepNotChecked, fmt.Sprintf(format, args...)
	return o
}

func (o outcome) forNow() outcome {
	o.retry = true
	return o
}

// declined is something that a cluster may do on purpose, such as to refuse a pod.
func (s *Sweep) declined(format string, args ...any) outcome {
	if s.options.Strict {
		return failed(format, args...)
	}
	return notChecked(format, args...)
}

// refusal tells a policy's no from a fault of the API server's.
func (s *Sweep) refusal(what string, err error) outcome {
	if isRefusal(err) {
		return s.declined("%s", describeRefusal(what, err.Error()))
	}
	return failed("the API server could not make %s: %v", what, err)
}

func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// refusers are known by their words, since a controller's event has no more than those.
var refusers = []struct{ words, name string }{
	{"violates PodSecurity", "Pod Security"},
	{"quota", "a quota"},
	{"ValidatingAdmissionPolicy", "an admission policy"},
	{"admission webhook", "an admission webhook"},
	{" cannot ", "RBAC"},
}

func describeRefusal(what, message string) string {
	for _, refuser := range refusers {
		if strings.Contains(message, refuser.words) {
			return fmt.Sprintf("%s refuses %s: %s", refuser.name, what, message)
		}
	}
	return fmt.Sprintf("the API server refuses %s: %s", what, message)
}

// answered tells an API server that said no from one that is gone or rejects the credentials.
func answered(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && !apierrors.IsUnauthorized(err)
}

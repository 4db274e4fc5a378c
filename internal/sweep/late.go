package sweep

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// The late checks would disturb the others: packet-loss floods a path, and network-policy closes the new pods.
// So they run last, and the standing pods send them.

const (
	// allowedPort is the only port that the sweep's policy leaves open on the new pods.
	allowedPort = 8082
	// unenforced is printed by the function policy in attempts.sh.
	unenforced = "a connection that a policy forbids passes"
)

// controller says whether the cluster should have a network policy controller.
type controller int

const (
	controllerUnknown controller = iota
	controllerExpected
	controllerAbsent
)

// findController reads the servers' k3s flags. If they disable both policies and flannel, another plugin may enforce policies.
func (s *Sweep) findController() controller {
	found := controllerUnknown
	for _, object := range s.registered {
		var args []string
		if json.Unmarshal([]byte(object.Annotations["k3s.io/node-args"]), &args) != nil || len(args) == 0 || args[0] != "server" {
			continue
		}
		switch flags := objects.ParseFlags(args); {
		case !flags.On("disable-network-policy"):
			found = controllerExpected
		case flags.Last("flannel-backend") == "none":
			return controllerUnknown
		default:
			return controllerAbsent
		}
	}
	return found
}

func (s *Sweep) policyEnds(n *node) []*node {
	if s.controller == controllerAbsent {
		return nil
	}
	return s.itselfAndNext(n)
}

// policy selects the sweep's new pods, and no other.
func (s *Sweep) policy() *networkingv1.NetworkPolicy {
	return &networkingv1.NetworkPolicy{
		TypeMeta: metav1.TypeMeta{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"}, ObjectMeta: s.meta(s.id),
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{serverLabel: s.id}},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
			Ingress: []networkingv1.NetworkPolicyIngressRule{{
				From:  []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}},
				Ports: []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(allowedPort))}},
			}},
		},
	}
}

func networkPolicy(e ends) plan {
	address := e.receiver.Status.PodIP
	return run("policy", address, strconv.Itoa(PodPort), urlOf(address, allowedPort), e.receiver.Name)
}

// policyRetryPeriod gives extra time to k3s's controller, which rewrites all of a node's rules for each change.
func (s *Sweep) policyRetryPeriod() time.Duration {
	switch {
	case s.options.Strict:
		return 2 * s.options.RetryPeriod
	case s.controller == controllerExpected:
		return 6 * s.options.RetryPeriod
	}
	return s.options.RetryPeriod
}

// transfer downloads 3 MB. On a user's cluster, a link of 4 Mbit/s is enough to pass.
func transfer(e ends) plan {
	seconds := 6
	if e.options.Strict {
		seconds = 3
	}
	return run("transfer", urlOf(e.receiver.Status.PodIP, PodPort), strconv.Itoa(seconds), urlOf("127.0.0.1", PodPort))
}

// tryLate runs the late checks. It skips attempts whose prerequisites have failed, to avoid a second retry period for the same fault.
func (s *Sweep) tryLate(ctx context.Context, r *round, attempts []*attempt) error {
	earlier := problemsOf(attempts)
	var pending, policyAttempts []*attempt
	for _, a := range attempts {
		if !a.check.late {
			continue
		}
		_, planned := r.plan(a)
		a.outcome = cmp.Or(
			planned.outcome,
			earlier.unmetPrerequisite(a, a.from, a.to),
			earlier.unmetPrerequisite(a, a.from, a.from),
			earlier.unmetPrerequisite(a, a.to, a.to),
		)
		if !a.outcome.isSet() && a.from.exec.failed() {
			a.outcome = noExec(a.from)
		}
		switch {
		case a.outcome.isSet():
		case a.check.id == evidence.SweepNetworkPolicy:
			a.retryPeriod, policyAttempts = s.policyRetryPeriod(), append(policyAttempts, a)
		default:
			pending = append(pending, a)
		}
	}
	if len(policyAttempts) > 0 {
		var refusal outcome
		_, err := post(ctx, s.client.NetworkingV1().NetworkPolicies(s.namespace).Create, s.policy(), s.owners)
		if err := s.noteRefusal(&refusal, "a NetworkPolicy", err); err != nil {
			return err
		}
		if refusal.isSet() {
			for _, a := range policyAttempts {
				a.outcome = refusal
			}
			policyAttempts = nil
		}
	}
	err := s.tryWithRetries(ctx, r, append(pending, policyAttempts...), nil)
	if len(policyAttempts) == 0 {
		return err
	}
	for _, a := range policyAttempts {
		// Retries while the controller catches up do not mean packet loss, so they are not reported.
		if a.failures = 0; s.controller == controllerUnknown && a.outcome.failed() && a.outcome.detail == unenforced {
			a.outcome = optional("nothing enforces network policies")
		}
	}
	return cmp.Or(err, s.removePolicy(ctx, r, policyAttempts))
}

// reopening tests that a new pod is reachable again after the policy is deleted. It is not reported. The function
// service retries a refusal sooner than another round would.
var reopening = check{id: evidence.SweepNetworkPolicy, from: inStandingPod, toPod: true, plan: toPeer("service")}

// removePolicy deletes the sweep's policy and waits until the new pods are reachable again.
// In the lab it does not wait, because nothing uses the new pods afterwards.
func (s *Sweep) removePolicy(ctx context.Context, r *round, policyAttempts []*attempt) error {
	_, err := request(ctx, func(ctx context.Context) (struct{}, error) {
		policies := s.client.NetworkingV1().NetworkPolicies(s.namespace)
		return struct{}{}, policies.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: sweepLabel})
	})
	if isAPIError(err) || s.options.Standing {
		return nil // A leftover policy selects only this sweep's pods. It is deleted with the namespace, or by the next sweep.
	} else if err != nil {
		return err
	}
	var closed []*attempt
	for _, a := range policyAttempts {
		if a.from == a.to && a.outcome == passed {
			closed = append(closed, &attempt{check: &reopening, from: a.from, to: a.to, retryPeriod: a.retryPeriod})
		}
	}
	return s.tryWithRetries(ctx, r, closed, nil)
}

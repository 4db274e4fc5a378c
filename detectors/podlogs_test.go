package detectors_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// isSystemPods says whether a log from a namespace belongs to the pod of that name in kube-system.
var isSystemPods = map[string]bool{"kube-system": true, "": true, "shop": false}

func TestALogIsQuotedOnlyForItsOwnPod(t *testing.T) {
	const paste = `$ kubectl get pods -A
NAMESPACE     NAME        READY   STATUS             RESTARTS   AGE
kube-system   traefik-0   0/1     CrashLoopBackOff   12         1h
$ kubectl logs traefik-0 %s
%s0301 11:00:30.000000 1 main.go:1] out of biscuits
`
	for namespace, isOwn := range isSystemPods {
		flag := strings.TrimSuffix("-n "+namespace, "-n ")
		for _, level := range []string{"F", "I"} {
			var quotes []evidence.Quote
			for _, found := range diagnosisOfPaste(t, fmt.Sprintf(paste, flag, level)).Findings {
				if found.Reason == "crashing" {
					quotes = append(quotes, found.Evidence...)
				}
			}
			assert.NotEmpty(t, quotes)
			assert.Equal(t, isOwn, strings.Contains(fmt.Sprint(quotes), "biscuits"), "%q, level %s", namespace, level)
		}
	}
}

func TestALogMeetsTheNeedOnlyForItsOwnPod(t *testing.T) {
	for namespace, isOwn := range isSystemPods {
		_, missed := need.CoreDNSLog[0].Read(&evidence.Evidence{
			Pods:   []evidence.Pod{{Namespace: "kube-system", Name: "coredns-0", Node: "w1", Status: "Running"}},
			Inputs: []evidence.Input{{Pod: evidence.Ref{Kind: "Pod", Namespace: namespace, Name: "coredns-0"}}},
		})
		assert.Equal(t, isOwn, len(missed) == 0, namespace)
	}
}

package trial

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/probe"
)

// provedAt plays a look each second: + works, - fails, s shows a symptom, r restarts a container.
func provedAt(looks string) int {
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	r := newRecovery(at(0), 10*time.Second)
	var restarts int32
	for second, look := range looks {
		switch look {
		case 's':
			r.disturb(at(second), "a symptom")
		case 'r':
			restarts++
		}
		works := look != '-'
		r.observe(at(second), probe.Results{"path": {Passing: works}}, map[types.UID]int32{"pod": restarts}, works)
		if works && r.isSteady(at(second)) {
			return second
		}
	}
	return -1
}

func TestOnlyASteadyClusterIsProved(t *testing.T) {
	for looks, want := range map[string]int{
		strings.Repeat("+", 20):                             10,
		"+++s" + strings.Repeat("+", 20):                    13,
		strings.Repeat("-", 12) + strings.Repeat("+", 20):   16,
		strings.Repeat("+++++----", 7):                      -1,
		strings.Repeat("-", 12) + strings.Repeat("+++-", 9): -1,
		strings.Repeat("+++++++r", 7):                       -1,
		strings.Repeat("++++++++s", 7):                      -1,
	} {
		assert.Equal(t, want, provedAt(looks), looks)
	}
}

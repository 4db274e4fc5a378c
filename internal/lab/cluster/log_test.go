package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestACrashLoopIsNeverTakenForARecovery(t *testing.T) {
	const boot, again, asked, died = supervisorStarts, supervisorStarts, supervisorStarts + " on request", supervisorDeath + "1"
	type line struct {
		second int
		text   string
	}
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	slowLoop := []line{{0, boot}, {100, asked}, {140, died}, {145, again}, {185, died}, {190, again}}
	for name, test := range map[string]struct {
		role    Role
		lines   []line
		now     int
		staysUp bool
	}{
		"just booted":                   {Server, []line{{0, boot}}, 1, true},
		"down":                          {Agent, []line{{0, boot}, {30, died}}, 31, false},
		"late in a turn of a slow loop": {Agent, slowLoop, 229, false},
		"out of the loop":               {Agent, slowLoop, 280, true},
		"restarted on request":          {Agent, append(slowLoop, line{195, asked}), 196, true},
		"an agent that died once":       {Agent, []line{{0, boot}, {30, died}, {35, again}}, 36, true},
		"a server that died at start":   {Server, []line{{0, boot}, {30, died}, {35, again}}, 60, false},
		"a server that was killed once": {Server, []line{{0, boot}, {30, supervisorDeath + "137"}, {35, again}}, 36, true},
		"a server that lost its lease":  {Server, []line{{0, boot}, {29, `"leaderelection lost"`}, {30, died}, {35, again}}, 36, true},
		"a server that died much later": {Server, []line{{0, boot}, {600, died}, {605, again}}, 606, true},
	} {
		log := &Log{}
		for _, l := range test.lines {
			log.addLine([]byte(l.text+"\n"), at(l.second))
		}
		assert.Equal(t, test.staysUp, log.process().staysUp(test.role, at(test.now)), name)
	}
}

func TestStreamsDoNotCutEachOthersLines(t *testing.T) {
	log := &Log{}
	stdout, stderr := &lineWriter{log: log}, &lineWriter{log: log}
	fmt.Fprint(stderr, "one\ntw")
	fmt.Fprint(stdout, supervisorDeath+"7\n")
	fmt.Fprint(stderr, "o\n")
	assert.Equal(t, "one\n"+supervisorDeath+"7\ntwo\n", string(log.Text()))
	assert.Equal(t, 7, log.process().lastStatus)
}

func TestADeathShowsItsOwnReasonAndNotTheNextStart(t *testing.T) {
	m := &Machine{Name: "server-0", Log: &Log{}}
	fmt.Fprint(&lineWriter{log: m.Log}, "E0101 00:00:00 the reason\n"+strings.Repeat("I0101 shutting down\n", 40)+
		supervisorDeath+"1\n"+supervisorStarts+"\nE0101 00:00:05 noise of the next start\n")
	assert.ErrorContains(t, m.Death(), "the reason")
	assert.NotContains(t, m.Death().Error(), "next start")
}

func TestAFlagThatAStepBroughtAndThatEndsK3sIsAResult(t *testing.T) {
	m := &Machine{Name: "agent-0", Log: &Log{}, bootLogSize: 1}
	fmt.Fprint(&lineWriter{log: m.Log}, "flag provided but not defined: -disable\n"+supervisorDeath+"1\n")
	assert.NoError(t, refusedSettings(m))
}

func TestAKeyThatK3sDoesNotKnowIsNoVerdict(t *testing.T) {
	for _, line := range []string{
		`time="2025-01-01T00:00:00Z" level=warning msg="Unknown flag --tls-sna found in config.yaml, skipping\n"`,
		`time="2025-01-01T00:00:00Z" level=fatal msg="flag provided but not defined: -tls-sna"`,
	} {
		m := &Machine{Name: "server-0", Log: &Log{}}
		m.Log.addLine([]byte(line+"\n"), time.Now())
		assert.ErrorAs(t, refusedSettings(m), &MachineError{})
		assert.ErrorContains(t, refusedSettings(m), `config key "tls-sna"`)

		m.Log.addLine([]byte(supervisorStarts+" on request\n"), time.Now())
		assert.NoError(t, refusedSettings(m))
	}
}

func TestTheLaunchersRefusalNamesItsSetting(t *testing.T) {
	for message, setting := range map[string]string{
		`line 2: the offline launcher does not know the key \"secrets-encryption\"`:             "secrets-encryption",
		`the offline launcher does not know the flag --selinux`:                                 "--selinux",
		`flannel-backend: the offline launcher has vxlan and host-gw, not \"wireguard-native\"`: "wireguard-native",
		`expected keys with values`: "",
	} {
		m := &Machine{Name: "server-0", Log: &Log{}}
		fmt.Fprint(&lineWriter{log: m.Log}, `level=ERROR error="`+message+"\"\n"+supervisorDeath+"78\n")
		var lacks LauncherLacksError
		if assert.ErrorAs(t, refusedSettings(m), &lacks) {
			assert.Equal(t, setting, lacks.Setting())
		}
	}
}

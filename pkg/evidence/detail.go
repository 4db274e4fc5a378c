package evidence

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

// Only this file reads the Detail of a failed attempt. The sweep's script writes these words, and a test there holds the two together.
// Saved evidence has them too, so they must stay readable.

// NoAnswer is the detail of a time-out.
const NoAnswer = "no answer"

var (
	blockedPort     = regexp.MustCompile(`(\d+)/(tcp|udp)|port (\d+)`)
	lostOfAll       = regexp.MustCompile(`(\d+) of (\d+)`)
	capturingDomain = regexp.MustCompile(`search domain (\S+) captures`)
)

// TimedOut reports whether the detail of an attempt or a hop says that nothing answered.
func TimedOut(detail string) bool { return strings.Contains(detail, NoAnswer) }

// BlockedPorts returns the ports that a failure of SweepPorts or SweepEtcdPeers lists.
func (r SweepResult) BlockedPorts() (ports []Port) {
	for _, match := range blockedPort.FindAllStringSubmatch(r.Detail, -1) {
		number, _ := strconv.Atoi(match[1] + match[3]) // The pattern matches only digits.
		ports = append(ports, Port{Number: number, Protocol: cmp.Or(match[2], "tcp")})
	}
	return ports
}

// LostShare returns the share of packets that a failure of SweepPacketLoss lost, or 0 if it counted none.
func (r SweepResult) LostShare() float64 {
	match := lostOfAll.FindStringSubmatch(r.Detail)
	if match == nil {
		return 0
	}
	lost, _ := strconv.ParseFloat(match[1], 64) // The pattern matches only digits.
	all, _ := strconv.ParseFloat(match[2], 64)
	return lost / max(all, 1)
}

// CapturingDomain returns the search domain that answered for the outside name, or "".
func (r SweepResult) CapturingDomain() string {
	if match := capturingDomain.FindStringSubmatch(r.Detail); match != nil {
		return match[1]
	}
	return ""
}

// NoSuchName reports whether a name server answered that the name does not exist.
func (r SweepResult) NoSuchName() bool { return strings.Contains(r.Detail, "NXDOMAIN") }

// ForbiddenPassed reports whether a connection passed that the sweep's NetworkPolicy forbids.
func (r SweepResult) ForbiddenPassed() bool { return strings.Contains(r.Detail, "forbids passes") }

// AllowedFailed reports whether a connection failed that the sweep's NetworkPolicy allows.
func (r SweepResult) AllowedFailed() bool { return strings.Contains(r.Detail, "allows fails") }

package trial

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyThePortsThatANewRuleMayStopAreTried(t *testing.T) {
	const old = "-A FORWARD -p tcp -m tcp --dport 25 -j DROP\n"
	ports := newPorts(rulesOnPorts(old), rulesOnPorts(old+`
-A FORWARD -s 10.42.0.0/16 -p tcp -m multiport --dports 5432,6000:6010 -j REJECT
-A INPUT -p tcp -m tcp --dport 22 -j ACCEPT
-A PREROUTING -p udp -m udp --dport 8472 -j NOTRACK
-A KUBE-SERVICES -d 10.43.0.9/32 -p tcp -m tcp --dport 80 -j REJECT
table inet filter {
	chain CNI-DN-1 {
		tcp dport 61000 counter dnat to 10.42.0.5:8080
	}
	chain forward {
		udp dport { 53, 123 } drop
		meta l4proto { tcp, udp } th dport 514 jump limits
	}
}`))
	assert.Equal(t, "[{TCP 5432} {TCP 6000} {TCP 6010} {UDP 53} {UDP 123} {TCP 514} {UDP 514}]", fmt.Sprint(ports))
}

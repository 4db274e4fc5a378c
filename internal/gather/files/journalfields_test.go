package files

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEveryOutputOfJournalctlNamesTheNode(t *testing.T) {
	const export = "__CURSOR=s=ab;i=1\n__REALTIME_TIMESTAMP=1772445600000000\n%s\nSYSLOG_IDENTIFIER=k3s\n_HOSTNAME=w1\n\n"
	asJSON := `{"__REALTIME_TIMESTAMP":"1772445600000000","_HOSTNAME":"w1","MESSAGE":` + strconv.Quote(unassigned) + "}\n"
	for form, entry := range map[string]string{
		"short-unix":  "1772445600.000000 w1 k3s[7]: " + unassigned + "\n",
		"short-delta": "[   12.345678 <    0.000123 >] w1 k3s[7]: " + unassigned + "\n",
		"verbose": "Mon 2026-03-02 11:00:00.000000 CET [s=ab;i=1;b=cd;m=1;t=2;x=3]\n    PRIORITY=6\n    MESSAGE=" + unassigned +
			"\n    SYSLOG_IDENTIFIER=k3s\n    _HOSTNAME=w1\n",
		"export":         fmt.Sprintf(export, "MESSAGE="+unassigned),
		"export, binary": fmt.Sprintf(export, "MESSAGE\n\x46\x00\x00\x00\x00\x00\x00\x00\x1b[31m"+unassigned),
		"json-sse":       "data: " + asJSON + "\n",
		"json-seq":       "\x1e" + asJSON,
		"RFC 5424":       "<30>1 2026-03-02T10:00:00Z w1 k3s 7 - - " + unassigned + "\n",
		"RFC 5424, data": `<30>1 2026-03-02T10:00:00Z w1 k3s 7 - [timeQuality tzKnown="1"] ` + unassigned + "\n",
		"a priority":     "<30>2026-03-02T10:00:00Z w1 k3s[7]: " + unassigned + "\n",
	} {
		for _, count := range []int{1, 2 * pastedLines} {
			seen := only(t, read(t, strings.Repeat(entry, count)).Sightings)
			assert.Equal(t, "w1", seen.Node, form)
			assert.Equal(t, "agent-1", seen.Fields["node"], form)
			assert.Equal(t, count, seen.Count, form)
			if form != "short-delta" {
				assert.Equal(t, time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC), seen.Last, form)
			}
		}
	}
}

package redact

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/namemap"
)

func TestAPasteLosesItsNamesAndNothingElse(t *testing.T) {
	private, alias := regexp.MustCompile(`zorba|quux|jdoe|w1`), regexp.MustCompile(`(?:node|name)\d`)
	for _, line := range []string{
		`┌──(jdoe㉿zorba)-[~]`,
		`zorba:~ # systemctl status k3s`,
		`> zorba:/var/log # ls`,
		`zorba:~ jdoe$ ls`,
		`PS C:\Users\jdoe> ssh -i key.pem -p 2222 zorba`,
		`ssh zorba`,
		`$ ssh -J quux -l jdoe zorba uptime`,
		`$ scp k3s.yaml zorba:/tmp/`,
		`$ rsync -a ./x zorba:backup/`,
		`[root@w1 ~]# ping -c 3 zorba`,
		`$ nc -zv zorba 6443`,
		`$ sudo hostnamectl set-hostname zorba`,
		`$ nslookup zorba`,
		`$ curl -fsSL zorba:8080/ping`,
		`$ kubectl logs -n quux zorba-0`,
		`I ran kubectl drain --force zorba twice`,
		"I ran `kubectl get pods -n quux` twice",
		`PING zorba (10.42.0.9) 56(84) bytes of data.`,
		`64 bytes from zorba (10.42.0.9): icmp_seq=1 ttl=64 time=0.3 ms`,
		`traceroute to zorba (10.42.0.9), 30 hops max`,
		`ssh: connect to host zorba port 22: Connection refused`,
		`ssh: Could not resolve hostname zorba: Name or service not known`,
		`curl: (6) Could not resolve host: zorba`,
		`curl: (7) Failed to connect to zorba port 443: Connection refused`,
		`Connection to zorba closed.`,
		`Warning: Permanently added 'zorba' (ED25519) to the list of known hosts.`,
		`Last login: Mon Mar  1 08:00:00 2025 from zorba`,
		`dial tcp zorba:5000: i/o timeout`,
		`we point it at zorba:6443`,
		`x509: certificate is valid for localhost, not zorba`,
		`> Mar 01 08:00:00 zorba k3s[12]: hello`,
		`Sat 2025-03-01 08:00:00 UTC zorba k3s[12]: hello`,
		`2025-03-01 08:00:00 zorba kernel: hello`,
		`/var/log/syslog:Mar  1 08:00:00 zorba k3s[12]: hello`,
		`Linux zorba 5.15.0-91-generic #101-Ubuntu SMP x86_64 GNU/Linux`,
		` Static hostname: zorba`,
		`10.42.0.9 zorba quux`,
		`Successfully assigned default/web to zorba`,
		`Node zorba status is now: NodeNotReady`,
	} {
		text := line + "\nSo zorba is down.\n"
		if !strings.Contains(line, "zorba") {
			text = line + "\n"
		}
		assert.Equal(t, private.ReplaceAllString(text, "X"), alias.ReplaceAllString(redactText(t, text, &namemap.Map{}), "X"))
	}
}

func TestProseThatLooksLikeAPasteStays(t *testing.T) {
	const text = `ssh behaves oddly since Tuesday
> kubectl dawdles on Tuesdays
2025-03-01 08:00:00 NOTICE k3s[12]: hello
DROP tcp spt:6443 dpt:10250 at wobbly.go:2379
`
	assert.Equal(t, text, redactText(t, text, &namemap.Map{}))
}

func TestANameInProseStaysUntilTheMapHasIt(t *testing.T) {
	const text = "Trouble on zorba, Zorba-2 and zorbaprod.\n"
	assert.Equal(t, text, redactText(t, text, &namemap.Map{}))

	written := `{"formatVersion": 1, "names": [{"kind": "other", "real": "zorba", "alias": "company"}]}`
	aliases, err := namemap.Read(fileOf(t, written), namemap.Redact)
	require.NoError(t, err)
	assert.Equal(t, "Trouble on company, company-2 and name1.\n", redactText(t, text, aliases))
}

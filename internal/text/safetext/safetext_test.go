package safetext

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func TestCleanMasksSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"joining with K10abcdef0123456789::server:hunter2 now": "joining with ******** now",
		"k3s agent --token hunter2 --node-ip 10.0.0.1":         "k3s agent --token ******** --node-ip 10.0.0.1",
		"CATTLE_TOKEN=hunter2 CATTLE_CLUSTER=true":             "CATTLE_TOKEN=******** CATTLE_CLUSTER=true",
		`["server","--agent-token","hunter2"]`:                 `["server","--agent-token","********"]`,
		`{"password":"two words"}`:                             `{"password":"********"}`,
		`msg="{\"apiKey\":\"hunter2\"}"`:                       `msg="{\"apiKey\":\"********\"}"`,
		`{"name":"DB_PASSWORD","value":"hunter2"}`:             `{"name":"DB_PASSWORD","value":"********"}`,
		"etcd-s3-secret-key: hunter":                           "etcd-s3-secret-key: ********",
		"using token: a1b2c3d4e5 to join":                      "using token: ******** to join",
		"using token: hunter2x to join":                        "using token: ******** to join",
		"mysql://root:p@ss@tcp(db:3306)/k3s":                   "mysql://root:********@tcp(db:3306)/k3s",
		"k3s agent -s https://a:6443 --debug -t hunter2 -d /x": "k3s agent -s https://a:6443 --debug -t ******** -d /x",
		`["server","-t","hunter2"]`:                            `["server","-t","********"]`,
		"--etcd-s3-secret-key hunter2":                         "--etcd-s3-secret-key ********",
		"'--token' 'two words' '--debug'":                      "'--token' '********' '--debug'",
		"postgres://k3s@srv:a/b@db/k3s":                        "postgres://k3s@srv:********@db/k3s",
		"dial k3s:hunter2@tcp(db:3306)/k3s":                    "dial k3s:********@tcp(db:3306)/k3s",
		"{Name:CATTLE_TOKEN,Value:hunter2,}":                   "{Name:CATTLE_TOKEN,Value:********,}",
		"{Server:a Token:hunter2}":                             "{Server:a Token:********}",
		"with token x7k2pq9w4mzr8t5v, which is old":            "with token ********, which is old",
		"Authorization: Bearer abcdefgh12345":                  "Authorization: Bearer ********",
		"got eyJhbGciOiJSUzI1.eyJpc3MiOiJrdWJl.c2ln back":      "got ******** back",
		"the token abcdef.0123456789abcdef is old":             "the token abcdef.******** is old",
		"https://r.test/v3/import/abcdefghij0123456789x.yaml":  "https://r.test/v3/import/********.yaml",
		"-----BEGIN EC PRIVATE KEY-----\nMHcC\nAQEE":           "-----BEGIN EC PRIVATE KEY-----\n********\n********",
	} {
		assert.Equal(t, want, Clean(text))
		assert.Equal(t, want, Clean(want))
	}
}

func TestCleanShowsControlCharacters(t *testing.T) {
	assert.Equal(t, `\x1b[2Ja\x0d\u009b\u202e\xff`, Clean("\x1b[2Ja\r\u009b\u202e\xff"))
}

func FuzzClean(f *testing.F) {
	f.Add("token=\"a\x1b b")
	for _, form := range samples(f, "secrets.txt") {
		f.Add(form)
	}
	f.Fuzz(func(t *testing.T, text string) {
		clean := Clean(text)
		assert.True(t, utf8.ValidString(clean))
		assert.False(t, strings.ContainsAny(clean, "\x00\x07\x1b\r\u009b"))
	})
}

func TestCleanJSONCleansEachStringAndNothingElse(t *testing.T) {
	dirty := "{\n  \"a\": [\"x\u202e<\", \"\\u001b \\\"q\\\" token=hunter2\"], \"b\": \"\\u003c\\\\\", \"c\": 1\n}"
	want := `{
  "a": ["x\\u202e<", "\\x1b \"q\" token=********"], "b": "\u003c\\", "c": 1
}`
	assert.Equal(t, strings.Split(want, "\n"), strings.Split(string(CleanJSON([]byte(dirty))), "\n"))
}

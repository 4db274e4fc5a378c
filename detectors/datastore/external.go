package datastore

import (
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var databaseUnreachable = rule.Detector{
	ID:      "datastore-unreachable",
	Summary: "A server cannot reach its external database, or the database refuses it.",
	Effects: []detector.ID{"server-unreachable", "datastore-slow"},
	From:    need.ServerLog,
	Rules:   []rule.Rule{databaseRefuses, databaseSilent},
}

var databaseFailed = evidence.Sign{
	ID: "database-failed",
	Phrases: []string{
		"creating storage endpoint", "Failed to ping database connection", "failed to create driver for", "building kine",
		"failed to ping connection", "error while range on", "fail to list latest changes", "Failed to list latest changes",
	},
	// An endpoint can hold a password, so only the address of the dial is taken.
	Details: rule.Details(`dial tcp (?P<server>(?:[\w.-]+|\[[\da-f:]+\]):\d+)`, `lookup (?P<server>[\w.-]*\w)`,
		`(?P<silent>connection refused|no route to host|i/o timeout|timed out|network is unreachable|no such host|server misbehaving|`+
			`dial error.{1,3}timeout)`,
		`(?P<refusal>Access denied for user|password authentication failed|no pg_hba\.conf entry|is not allowed to connect|`+
			`pg_hba\.conf rejects|is blocked because of|[Tt]oo many (?:connections|clients)|remaining connection slots|`+
			`SSL is not enabled on the server|server refused TLS|server does not support TLS|using insecure transport|x509: |`+
			`permission denied (?:for|to create)|database "[^"]+" does not exist)`),
}

var databaseAnswers = []rule.Ending{
	rule.After(facts.NodeUp, evidence.Sign{
		ID: "database-up", Phrases: []string{"Database tables and indexes are up to date", "Kine available at"},
	}),
	rule.NodeReady, rule.RanOn(time.Minute, facts.Started), logs.StoppedFor(2 * time.Minute),
}

const keepDatabase = "Do not point the server at an empty database: it would start a new cluster."

var databaseRefuses = rule.Rule{
	Reason:   "refused",
	Signs:    []evidence.Sign{databaseFailed},
	Require:  []string{"refusal"},
	Passed:   databaseAnswers,
	Severity: detector.Error,
	Says:     "the database refuses the server on {{nodes}}, so the API there is down.",
	Said:     "the database refused the server on {{nodes}}",
	Fixes: []rule.Fix{{
		Summary: "Correct the setting in the error message: the user, the password or the TLS settings in datastore-endpoint, " +
			"or the rights that the database gives this host. Special characters in a PostgreSQL password must be URL-encoded.",
		Commands: []rule.Command{rule.EditConfig, rule.RestartServer},
		Caution:  keepDatabase,
	}},
}

var databaseSilent = rule.Rule{
	Reason:   "no-answer",
	Signs:    []evidence.Sign{databaseFailed},
	Require:  []string{"silent"},
	Passed:   databaseAnswers,
	Severity: detector.Error,
	Says: "the server on {{nodes}} cannot connect to its database{{with .server}} at {{.}}{{end}} ({{.silent}}), " +
		"so the API there is down.",
	Said: "the server on {{nodes}} could not connect to its database",
	Fixes: []rule.Fix{{
		Summary: "Start the database, and let it listen on an address that the servers can reach, with its port open to them. " +
			"The server then connects by itself.",
		Commands: []rule.Command{rule.OnNodes(`curl -v --max-time 5 telnet://{{or .server "HOST:PORT"}} </dev/null`)},
		Caution:  keepDatabase,
	}},
}

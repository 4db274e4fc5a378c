package nodes

import (
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var stateStale = rule.Detector{
	ID:      "node-state-stale",
	Summary: "A node has kept etcd's data, certificates or its identity from before it was removed or changed its role.",
	Effects: []detector.ID{"etcd-peer-unreachable", "token-mismatch"},
	From:    need.ServerLog,
	Rules:   []rule.Rule{removedMember, duplicateMember, newerFiles, identityOfDeletedNode},
}

var rejoined = orAfter(startsNow, facts.NodeUp, evidence.Sign{ID: "etcd-rejoining", Phrases: []string{
	"tombstone file has been detected, removing", "ETCD server is now running", "etcd data store connection OK",
}})

// restartWithout stops a unit, renames a file or a folder, and starts the unit again.
func restartWithout(unit, path string) rule.Command {
	return rule.WhileStopped(unit, "sudo mv "+path+" "+path+".old")
}

var removedMember = rule.Rule{
	Reason: "removed-member",
	Signs: []evidence.Sign{{ID: "etcd-member-removed", Phrases: []string{
		"the member has been permanently removed from the cluster", "data-dir used by this member must be removed",
		"This node has been removed from the cluster", "tombstone file has been detected but",
	}}},
	Passed:   rejoined,
	Severity: detector.Error,
	Says:     "the server on {{nodes}} was removed from etcd and still has its old data, so it cannot join again.",
	Said:     "the server on {{nodes}} was removed from etcd",
	Details:  []string{"Deleting a server's Node removes its member. If that was intended, stop and uninstall the server."},
	Fixes: []rule.Fix{{
		Summary:  "Move its etcd data aside, so that it joins as a new member.",
		Commands: []rule.Command{restartWithout("{{distro.ServerUnit}}", "{{distro.EtcdDir}}")},
		Caution: "Do this only on the removed server, and only while the others work. It needs a server: setting that names one of them. " +
			"With cluster-init alone it starts an empty cluster.",
		If: rule.IfSystemd,
	}},
	Amend: func(m rule.Match, found *detector.Finding) {
		// If a running cluster does not list the server, it may have been removed on purpose.
		isListed := func(name string) bool { return m.Facts.Node(name) != nil }
		if m.Facts.Live() && !slices.ContainsFunc(m.Nodes, isListed) {
			found.Severity = detector.Warning
		}
	},
}

var duplicateMember = rule.Rule{
	Reason:   "member-exists",
	Signs:    []evidence.Sign{{ID: "etcd-name-taken", Phrases: []string{"join failed: duplicate node name found"}}},
	Passed:   rejoined,
	Severity: detector.Error,
	Says:     "the server on {{nodes}} cannot join, because etcd still has a member with its name, from before a reinstall.",
	Said:     "etcd had an old member with the name of {{nodes}}",
	Fixes: []rule.Fix{{
		Summary:  "Delete the old Node, which removes its member. The server's next try then joins.",
		Commands: []rule.Command{rule.DeleteNode},
		Caution:  "If another server really runs under this name, give the new one its own node-name instead.",
	}},
}

var newerFiles = rule.Rule{
	Reason:   "newer-files",
	Signs:    []evidence.Sign{{ID: "files-newer-than-datastore", Phrases: []string{"newer than datastore and could cause"}}},
	Passed:   rejoined,
	Severity: detector.Error,
	Says:     "the server on {{nodes}} does not start, because its keys or certificates differ from the datastore's and are newer.",
	Said:     "the server on {{nodes}} had keys that differed from the datastore's",
	Details:  []string{"They are left from an earlier install or from before a restore, or were changed by hand."},
	Fixes: []rule.Fix{{
		Summary:  "Rename the files in the error message, and restart. The server writes them again from the datastore.",
		Commands: []rule.Command{rule.OnNodes("sudo mv FILE FILE.old"), rule.RestartServer},
		Caution:  "Keep the old files. If the datastore is not this cluster's, they are the only copy of its keys.",
	}},
}

var identityOfDeletedNode = rule.Rule{
	Reason: "old-identity",
	From:   need.NodeLog,
	Signs: []evidence.Sign{{
		ID: "node-identity-unknown", Phrases: []string{"unable to verify node identity"},
		Details: rule.Details(`nodes? "(?P<node>[\w.-]+)" not found`),
	}},
	Require:  []string{"node"},
	Passed:   joined,
	Severity: detector.Warning,
	Says:     "{{nodes}} still uses the certificate of a Node that was deleted or renamed, so the server refuses it.",
	Said:     "{{nodes}} used the certificate of a deleted Node",
	Fixes: []rule.Fix{{
		Summary:  "Move the node's old certificate aside, so that it joins with its token. The token must still be valid.",
		Commands: []rule.Command{restartWithout("{{distro.AgentUnit}}", "{{distro.DataDir}}/agent/client-kubelet.crt")},
		If:       rule.IfSystemd,
	}},
}

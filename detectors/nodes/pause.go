package nodes

import (
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var sandboxImagePull = rule.Detector{
	ID:      "sandbox-image-pull",
	Summary: "The pause image cannot be pulled, so no pod can start.",
	Rules:   []rule.Rule{pauseMissing},
}

var pauseDetails = rule.Details(
	`(?:image "?|docker://)(?P<image>[\w./:-]*pause[\w-]*[:@][\w.:-]*\w)`, `sandbox image "(?P<image>[^"\s]+)"`,
	`(?P<dns>lookup \S+|no such host)`, `(?P<certificate>x509:|HTTP response to HTTPS)`,
	`(?P<refused>429 Too Many|toomanyrequests|401 Unauthorized|403 Forbidden|access denied|authorization failed)`,
	`(?P<absent>: not found)`, `(?P<silent>timeout|timed out|connection re|unreachable|no route to host|proxyconnect)`,
	sandbox.PodDetail,
)

var anyImage = evidence.Sign{ID: "image-missing", Details: pauseDetails, Phrases: []string{
	"failed pulling image", "failed to get image from containerd", "failed to pull and unpack image", "initializing source docker://",
}}

var pauseMissing = rule.Rule{
	Reason: "pull-fails",
	From:   need.NodeLogOrEvents,
	Signs: []evidence.Sign{{ID: "sandbox-image-missing", Details: pauseDetails, Phrases: []string{
		"failed to get sandbox image", "unable to pull sandbox image",
	}}, anyImage},
	When:     rule.OnlyWith(anyImage, "image"),
	Passed:   []rule.Ending{rule.PodStarted},
	Severity: detector.Error,
	Says:     `{{nodes}} cannot get the pause image{{if .image}} {{.image}}{{end}}, so {{blocked}}.`,
	Said:     "{{nodes}} could not get the pause image",
	Details: []string{
		`{{if .dns}}The registry's name does not resolve on the node.{{else if .certificate}}The node does not trust the registry.` +
			`{{else if .refused}}The registry refuses the node.{{else if .silent}}The registry does not answer the node.` +
			`{{else if .absent}}The image is not where the node looks for it.{{end}}`,
	},
	Fixes: []rule.Fix{{
		Summary: "Let the node reach the registry. It may need working DNS, HTTP_PROXY in the environment of its " +
			"{{if distro.IsRancher}}service{{else}}container runtime{{end}}, or a mirror, with its CA and login, in {{distro.Registries}}.",
		Commands: []rule.Command{rule.OnNodes(`sudo {{distro.Crictl}} pull {{or .image "PAUSE_IMAGE"}}`)},
		Caution:  "{{if distro.IsRancher}}Each node reads that file only when it starts.{{end}}",
	}, {
		If:       rule.IfRancher,
		Summary:  "With no registry, put this version's airgap images in {{distro.DataDir}}/agent/images, and restart.",
		Commands: []rule.Command{rule.Restart},
	}},
}

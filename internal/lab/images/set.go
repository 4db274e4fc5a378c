// Package images chooses between the k3s and the offline image set, and puts
// a set's images on the engine.
package images

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// These values of --image name a whole set.
const (
	K3sSet     = "k3s"
	OfflineSet = "offline"
)

const defaultVersion scenario.Version = "1.32"

const publicCoreDNS = "rancher/mirrored-coredns-coredns:1.12.3"

var (
	pinnedK3s = map[string]string{
		"1.29": "v1.29.15-k3s1",
		"1.30": "v1.30.14-k3s1",
		"1.31": "v1.31.12-k3s1",
		"1.32": "v1.32.8-k3s1",
		"1.33": "v1.33.4-k3s1",
		"1.34": "v1.34.1-k3s1",
	}
	publicHostImages = map[scenario.HostImage]string{
		scenario.ProbeImage: "rancher/mirrored-library-busybox:1.37.0",
		scenario.EtcdImage:  "rancher/mirrored-coreos-etcd:v3.5.9",
		// Later releases exit where the host has not loaded br_netfilter.
		scenario.FlannelImage: "flannel/flannel:v0.25.7",
	}
	versionInText = regexp.MustCompile(`(?:^|:)v?(1\.\d+)(\.\d+)?(?:[+-](k3s\d+))?`)
)

// Set is the images of one run.
type Set struct {
	engine *engine.Engine
	notify func(string)
	// offline is nil for the k3s set.
	offline *manifest
	// named is the node image that the user asked for, if any.
	named string

	// present is guarded by providing.
	present map[string]bool

	// files are shared by all the clusters of the run. The key is the image that each is made from.
	files   map[string]*Archive
	filesMu sync.Mutex
}

// Choose picks the set that was asked for. The default is k3s if its image is present or can be pulled, and otherwise offline.
func Choose(ctx context.Context, e *engine.Engine, asked string, notify func(string)) (*Set, error) {
	s := &Set{engine: e, notify: notify, present: map[string]bool{}, files: map[string]*Archive{}}
	var err error
	switch {
	case asked == OfflineSet:
		s.offline, err = loadManifest(e.Architecture())
	case asked == K3sSet:
	case strings.HasPrefix(asked, offlineNodePrefix):
		s.named = asked
		s.offline, err = loadManifest(e.Architecture())
	case asked != "":
		s.named = asked
		err = s.ensure(ctx, asked)
	default:
		_, whyNot := s.Node(ctx, "", false)
		if whyNot == nil || ctx.Err() != nil {
			return s, whyNot
		}
		if s.offline, err = loadManifest(e.Architecture()); err != nil {
			return nil, fmt.Errorf("%w, and %w", whyNot, err)
		}
		notify(whyNot.Error())
	}
	if err != nil {
		return nil, err
	}
	if s.Offline() {
		notify("using the offline images: upstream Kubernetes and flannel, not k3s")
	}
	return s, nil
}

// Offline reports whether the nodes run the offline image.
func (s *Set) Offline() bool { return s.offline != nil }

// parsedVersion holds the parts of v1.32.8+k3s1: "1.32", ".8" and "k3s1". A missing part is empty.
type parsedVersion struct{ minor, patch, build string }

// parseVersion reads a version, or the tag of an image.
func parseVersion(text string) parsedVersion {
	if match := versionInText.FindStringSubmatch(text); match != nil {
		return parsedVersion{match[1], match[2], match[3]}
	}
	return parsedVersion{}
}

// Minor returns the Kubernetes minor version in a version or an image's tag, or "".
func Minor(text string) string { return parseVersion(text).minor }

// Node puts the node image of a version on the engine. An image that the user named is used for every version, unless exact is
// set, as it is for a scenario that mixes versions.
func (s *Set) Node(ctx context.Context, version scenario.Version, exact bool) (string, error) {
	ref, err := s.nodeRef(version, exact)
	if err != nil {
		return "", err
	}
	return ref, s.ensure(ctx, ref)
}

// Nodes puts the images of a scenario's versions on the engine. An image that
// the user named must serve at least one of them.
func (s *Set) Nodes(ctx context.Context, kind scenario.NodeKind, versions []scenario.Version, exact bool) error {
	if err := s.checkBuilt(versions, exact); err != nil {
		return err
	}
	var refs []string
	for _, version := range versions {
		if kind == scenario.HostNode {
			if _, err := s.HostNode(ctx, version, exact); err != nil {
				return err
			}
		}
		ref, err := s.nodeRef(version, exact)
		if err != nil {
			return err
		}
		if !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	if s.named != "" && !slices.Contains(refs, s.named) {
		return fmt.Errorf("the scenario mixes versions, and the tag of %s shows none of them; it needs %s",
			s.named, strings.Join(refs, " and "))
	}
	for _, ref := range refs {
		if s.named != "" && ref != s.named {
			s.notify(fmt.Sprintf("a scenario mixes versions, so %s runs beside %s", ref, s.named))
		}
		if err := s.ensure(ctx, ref); err != nil {
			return err
		}
	}
	return nil
}

// namedServes reports whether the image that the user named runs a version.
func (s *Set) namedServes(version scenario.Version, exact bool) bool {
	fits := !exact || version == "" || Minor(s.named) == Minor(string(version))
	return fits && s.named != ""
}

// checkBuilt returns an error with one command that builds all the missing offline images.
func (s *Set) checkBuilt(versions []scenario.Version, exact bool) error {
	if !s.Offline() {
		return nil
	}
	var missing []string
	for _, version := range versions {
		minor := Minor(string(cmp.Or(version, defaultVersion)))
		if _, built := s.offline.Nodes[minor]; !built && !s.namedServes(version, exact) && !slices.Contains(missing, minor) {
			missing = append(missing, minor)
		}
	}
	if missing == nil {
		return nil
	}
	advice := "run `make images KUBERNETES=" + strings.Join(missing, ",") + "` in a checkout of k3repro"
	if other, built := s.offline.Nodes[string(defaultVersion)]; built && !exact {
		advice += ", or pick another with --image " + other.Ref
	}
	return fmt.Errorf("there is no offline image of Kubernetes %s, only of %s: %s",
		strings.Join(missing, " or "), strings.Join(slices.Sorted(maps.Keys(s.offline.Nodes)), " and "), advice)
}

func (s *Set) nodeRef(version scenario.Version, exact bool) (string, error) {
	if s.namedServes(version, exact) {
		return s.named, nil
	}
	minor, release := Minor(string(cmp.Or(version, defaultVersion))), Release(version)
	switch {
	case minor == "":
		return "", fmt.Errorf("%q is not a Kubernetes version", version)
	case s.Offline():
		return s.offline.Nodes[minor].Ref, s.checkBuilt([]scenario.Version{version}, exact)
	case release == "":
		return "", fmt.Errorf("no k3s release is pinned for Kubernetes %s: "+
			"give a whole version such as v%[1]s.1+k3s1, or pick an image with --image", minor)
	}
	return "rancher/k3s:" + strings.Replace(release, "+", "-", 1), nil
}

// Host puts the image of a side service on the engine.
func (s *Set) Host(ctx context.Context, role scenario.HostImage) (string, error) {
	ref := publicHostImages[role]
	if s.Offline() {
		ref = s.offline.host(role).Ref
	}
	return ref, s.ensure(ctx, ref)
}

// CoreDNS puts its image on the engine.
func (s *Set) CoreDNS(ctx context.Context) (string, error) {
	ref := publicCoreDNS
	if s.Offline() {
		ref = s.offline.CoreDNS.Ref
	}
	return ref, s.ensure(ctx, ref)
}

// Release returns k3s's name for a version. For a minor version it is the pinned release, or "" if there is none.
func Release(version scenario.Version) string {
	v := parseVersion(string(cmp.Or(version, defaultVersion)))
	if v.patch == "" {
		return strings.Replace(pinnedK3s[v.minor], "-", "+", 1)
	}
	return "v" + v.minor + v.patch + "+" + cmp.Or(v.build, "k3s1")
}

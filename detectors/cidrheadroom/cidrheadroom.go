// Package cidrheadroom warns before the pod range runs out of subnets.
package cidrheadroom

import (
	_ "embed"
	"errors"
	"fmt"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

// New gives the cidr-headroom detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "cidr-headroom",
		Summary:   "The pod range is nearly or just full, and no node waits yet.",
		Doc:       doc,
		Scenarios: []string{"cidr-exhaustion"},
		Signs:     podcidr.Signs,
		Detect:    detect,
	}
}

const warnAtPercent = 80

func tight(usage capacity.Usage) bool { return 100*usage.Taken >= warnAtPercent*usage.Capacity }

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	var findings []detector.Finding
	leases, hasStore := capacity.LeasesOf(ev.FlannelStore)
	if hasStore && tight(leases.Usage) {
		findings = append(findings, ofLeases(ev.FlannelStore, leases))
	}

	waiting, ranges := podcidr.Read(ev), capacity.RangesOf(ev)
	pool, usage, known := ranges.Tightest(capacity.Held(ev.Nodes))
	switch {
	case !waiting.Matters() || ranges.AllocationOff:
	case known && tight(usage):
		// Once a node waits on a full range, cidr-exhaustion says all this.
		if usage.Free > 0 || !waiting.Any() {
			findings = append(findings, ofPool(ev, ranges, pool, usage))
		}
	case hasStore:
	case !known:
		return nil, errors.New("the pod range was not seen")
	case waiting.Seen == 0 || waiting.Seen < len(ev.Nodes) || !waiting.Whole && facts.Live(ev):
		return nil, errors.New("it needs every node's podCIDR (kubectl get nodes -o json)")
	}
	return findings, nil
}

func ofPool(ev *evidence.Evidence, ranges capacity.Ranges, pool capacity.Pool, usage capacity.Usage) detector.Finding {
	outlook := fmt.Sprintf("only %s can join", say.Count(usage.Free, "more node"))
	if usage.Free == 0 {
		outlook = "the next node to join will get none"
	}
	f := detector.Finding{
		Severity: detector.Warning,
		Message: fmt.Sprintf("%s holds %s, with %d taken and %d free; %s.",
			pool.Range, say.Count(usage.Capacity, "node subnet"), usage.Taken, usage.Free, outlook),
		Evidence: []evidence.Quote{say.Quote(ranges.Source, "pod range %s in /%d subnets", pool.Range, pool.NodeMask)},
	}
	if usage.Reserved > 0 {
		f.Details = append(f.Details, fmt.Sprintf("The service range takes up %s more.", say.Count(usage.Reserved, "subnet")))
	}
	if dead := podcidr.DeadHolders(ev); len(dead) > 0 {
		f.Details = append(f.Details, podcidr.DescribeDead(ev, dead))
		fix := podcidr.DeleteDead(ev, dead, len(dead))
		fix.Summary = "Delete the Nodes that are gone for good. Each frees one subnet."
		fix.TestedBy = "node-churn/delete-dead-nodes"
		f.Fixes = append(f.Fixes, fix)
	}
	if widen, whyNot := podcidr.Widen(ev, ranges, pool, usage.Free+1); whyNot == "" {
		if facts.IsK3s(ev) {
			widen.TestedBy = "cidr-exhaustion-270/widen-to-14"
		}
		f.Fixes = append(f.Fixes, widen)
	} else {
		f.Details = append(f.Details, whyNot)
		rebuild := podcidr.Rebuild(ev, pool, usage.Capacity)
		rebuild.TestedBy = "cidr-exhaustion-270/rebuild-larger"
		f.Fixes = append(f.Fixes, rebuild)
	}
	return f
}

func ofLeases(store *evidence.FlannelStore, leases capacity.Leases) detector.Finding {
	return detector.Finding{
		Severity: detector.Warning,
		Message: fmt.Sprintf("flannel's range in etcd, %s to %s, holds %s, with %d taken and %d free.",
			leases.First, leases.Last, say.Count(leases.Capacity, "lease"), leases.Taken, leases.Free),
		Evidence: []evidence.Quote{say.Quote(store.Source, "flannel network %s", store.Network)},
		Fixes: []detector.Fix{{
			Summary:  "Widen Network, SubnetMin or SubnetMax in flannel's config before more hosts join.",
			Commands: []string{"etcdctl get /coreos.com/network/config"},
			Caution:  "The wider range must contain every present lease, and no other network that the hosts reach.",
			TestedBy: "flannel-out-of-subnets/widen-range",
		}},
	}
}

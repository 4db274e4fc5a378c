package replicate

import (
	"net/netip"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

type condition int

const (
	alive condition = iota
	dead
	// protected is NotReady, but must not be deleted: a server, a node with local volumes, or one whose kubelet still reports.
	protected
)

// plannedNode is a node of the replica that has no name yet.
type plannedNode struct {
	condition condition
	// subnets is empty for a node that will get them from the allocator.
	subnets []netip.Prefix
	deadFor time.Duration
}

type nodePlan struct {
	*network
	// bootPools are the pools with the node masks that apply when the real nodes boot.
	bootPools []capacity.Pool
	// real counts the machines that boot, and servers counts the servers among them.
	real, servers int
	realHeld      []netip.Prefix
	// holders are the stand-ins that get a subnet, and waiting the nodes that get none.
	holders, waiting []plannedNode
	// newcomers counts the nodes that join later and get a subnet.
	newcomers int
}

func (b *builder) planNodes() (*nodePlan, error) {
	n, err := b.readNetwork()
	if err != nil {
		return nil, err
	}
	p := &nodePlan{network: n, servers: labServers(b.ev)}
	now, seen, strays := podcidr.ObservedAt(b.ev), map[netip.Prefix]bool{}, 0
	for i := range b.ev.Nodes {
		node := &b.ev.Nodes[i]
		m := plannedNode{condition: conditionOf(node)}
		if m.condition != alive && !node.ReadinessSince.IsZero() {
			m.deadFor = max(0, now.Sub(node.ReadinessSince))
		}
		if lacksSubnet(*node) {
			// Outside k3s, a running node is NotReady for as long as it waits.
			if node.Readiness == evidence.NotReady {
				m = plannedNode{}
			}
			p.waiting = append(p.waiting, m)
			continue
		}
		for _, pool := range n.pools {
			for _, subnet := range node.PodCIDRs {
				if subnet = n.moves.apply(subnet.Masked()); capacity.Contains(pool.Range, subnet) && !seen[subnet] {
					m.subnets, seen[subnet] = append(m.subnets, subnet), true
					break
				}
			}
		}
		if len(m.subnets) < len(node.PodCIDRs) {
			strays++
		}
		p.holders = append(p.holders, m)
	}
	if strays > 0 {
		b.differ("Subnets that lie outside the pod range or are held twice are not copied (%s).", say.Count(strays, "node"))
	}
	if unseen := countFunc(b.ev.Nodes, func(n evidence.Node) bool { return !n.PodCIDRsSeen && len(n.PodCIDRs) == 0 }); unseen > 0 {
		b.assume("The input lacks the podCIDR of %s. Each holds a subnet, as far as the range allows.", say.Count(unseen, "node"))
	}
	return p, nil
}

func conditionOf(node *evidence.Node) condition {
	switch {
	case !capacity.Dead(node):
		return alive
	case podcidr.Disposable(node):
		return dead
	}
	return protected
}

func (m plannedNode) alive() bool       { return m.condition == alive }
func (m plannedNode) dead() bool        { return m.condition == dead }
func (m plannedNode) needsSubnet() bool { return len(m.subnets) == 0 }

func (p *nodePlan) total() int { return p.real + len(p.holders) + p.newcomers + len(p.waiting) }

func (p *nodePlan) held() []netip.Prefix {
	held := slices.Clone(p.realHeld)
	for _, m := range p.holders {
		held = append(held, m.subnets...)
	}
	return held
}

// freeIn is negative if more nodes need a subnet than the pool has.
func (p *nodePlan) freeIn(pool capacity.Pool) int {
	return pool.Use(p.held()).Free - countFunc(p.holders, plannedNode.needsSubnet) - p.newcomers
}

func (p *nodePlan) free(pools []capacity.Pool) int { return slices.Min(lists.Map(pools, p.freeIn)) }

// chooseRealNodes turns live holders into real nodes. Real nodes boot first and take the first subnets, so the nodes that held
// those subnets swap with them.
func (p *nodePlan) chooseRealNodes(booted int) {
	p.real, p.bootPools = booted, slices.Clone(p.pools)
	if booted < p.servers {
		p.servers = 1
	}
	held := p.held()
	for i, pool := range p.pools {
		// The mask may have been changed after the nodes got their subnets.
		if pool.NodeMask = capacity.CommonestMask(held, pool.Range, pool.NodeMask); pool.Capacity() >= booted {
			p.bootPools[i] = pool
		}
		p.realHeld = append(p.realHeld, firstSubnets(p.bootPools[i], booted)...)
	}
	inTheWay := func(subnet netip.Prefix) bool { return slices.ContainsFunc(p.realHeld, subnet.Overlaps) }

	var left []netip.Prefix
	for range booted {
		at := slices.IndexFunc(p.holders, func(m plannedNode) bool { return m.alive() && slices.ContainsFunc(m.subnets, inTheWay) })
		if at < 0 {
			at = slices.IndexFunc(p.holders, plannedNode.alive)
		}
		if at >= 0 {
			left = append(left, slices.DeleteFunc(p.holders[at].subnets, inTheWay)...)
			p.holders = slices.Delete(p.holders, at, at+1)
		}
	}
	for i, m := range p.holders {
		for j, subnet := range m.subnets {
			if !inTheWay(subnet) {
				continue
			}
			at := slices.IndexFunc(left, func(spare netip.Prefix) bool { return isIPv4(spare) == isIPv4(subnet) })
			if at < 0 {
				p.holders[i].subnets = nil
				break
			}
			m.subnets[j] = left[at]
			left = slices.Delete(left, at, at+1)
		}
	}
}

func firstSubnets(pool capacity.Pool, n int) (subnets []netip.Prefix) {
	for i := 0; i < pool.Subnets() && len(subnets) < n; i++ {
		if subnet := pool.Subnet(i); !slices.ContainsFunc(pool.Services, subnet.Overlaps) {
			subnets = append(subnets, subnet)
		}
	}
	return subnets
}

// dropOverflow removes and returns the holders that the range has no room for, live ones first.
func (p *nodePlan) dropOverflow() (dropped []plannedNode) {
	excess := -p.free(p.pools)
	for _, isAlive := range []bool{true, false} {
		p.holders = slices.DeleteFunc(p.holders, func(m plannedNode) bool {
			leaves := len(dropped) < excess && m.needsSubnet() && m.alive() == isAlive
			if leaves {
				dropped = append(dropped, m)
			}
			return leaves
		})
	}
	return dropped
}

// grow adds live nodes up to a total. Those that the range cannot hold wait.
func (p *nodePlan) grow(total int) {
	extra := total - p.total()
	p.newcomers = max(0, min(extra, p.free(p.pools)))
	p.waiting = append(p.waiting, make([]plannedNode, extra-p.newcomers)...)
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/analysis/harmless"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/gather/live"
	"github.com/k3repro/k3repro/internal/gather/merge"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// sources are the arguments and flags that say where evidence comes from.
type sources struct {
	kubectl                    *genericclioptions.ConfigFlags
	clusterCIDRs, serviceCIDRs []string
	nodeMaskIPv4, nodeMaskIPv6 int
	// watch is a flag of diagnose only.
	watch time.Duration
}

func addSourceFlags(flags *pflag.FlagSet) *sources {
	s := &sources{kubectl: genericclioptions.NewConfigFlags(false)}
	// Every namespace is read, and nothing is cached.
	s.kubectl.Namespace, s.kubectl.CacheDir = nil, nil
	s.kubectl.AddFlags(flags)
	flags.StringSliceVar(&s.clusterCIDRs, "cluster-cidr", nil, "the pod range; it overrides the one in the evidence")
	flags.StringSliceVar(&s.serviceCIDRs, "service-cidr", nil, "the service range; it overrides the one in the evidence")
	flags.IntVar(&s.nodeMaskIPv4, "node-cidr-mask-size", 0, "the prefix length of a node's IPv4 subnet")
	flags.IntVar(&s.nodeMaskIPv6, "node-cidr-mask-size-ipv6", 0, "the prefix length of a node's IPv6 subnet")
	return s
}

// readsCluster is true with no files, or when a flag names a cluster.
func (s *sources) readsCluster(args []string) bool {
	return len(args) == 0 || *s.kubectl.KubeConfig+*s.kubectl.Context+*s.kubectl.ClusterName+*s.kubectl.APIServer != ""
}

// evidence reads the files, and the cluster if it is wanted.
func (s *sources) evidence(cmd *cobra.Command, args []string) (*evidence.Evidence, error) {
	reader, err := s.readFiles(cmd, args)
	// Files are read before the watch, so that a bad file fails at once. The cluster is read after it, so that its state is current.
	if err == nil && s.watch > 0 {
		err = s.observe(cmd, reader)
	}
	if err == nil && s.readsCluster(args) {
		err = s.readCluster(cmd.Context(), reader)
	}
	if err != nil {
		return nil, err
	}
	return reader.Evidence(), nil
}

// readFiles reports every bad argument, not only the first.
func (s *sources) readFiles(cmd *cobra.Command, args []string) (*files.Reader, error) {
	stated, err := s.statedRanges()
	if err != nil {
		return nil, err
	}
	all := detectors.All()
	reader := files.New(append(detector.Signs(all), harmless.Signs()...), detector.Marks(all)...)
	reader.Merge(&evidence.Evidence{Settings: stated})
	var failures []error
	var read []string
	for _, arg := range args {
		node, path := splitNodeArgument(arg)
		switch {
		case slices.Contains(read, path):
			err = fmt.Errorf("%s is given twice", path)
		case path == stdio:
			err = interruptible(cmd.Context(), func() error {
				return reader.ReadGiven(cmd.Context(), files.Origin{Name: "stdin", Node: node}, cmd.InOrStdin())
			})
		default:
			err = reader.ReadPath(cmd.Context(), path, node)
		}
		if cmd.Context().Err() != nil {
			return nil, cmd.Context().Err()
		}
		read, failures = append(read, path), append(failures, err)
	}
	var cluster []merge.Moment
	switch saved, found := reader.Snapshot(); {
	case !s.readsCluster(args):
	case found:
		failures = append(failures, fmt.Errorf("%s and the live cluster are from two different times; give one of them at a time", saved))
	default:
		cluster = []merge.Moment{{Input: "the live cluster", At: time.Now()}}
	}
	if err := errors.Join(append(failures, reader.RequireOneMoment(cluster...))...); err != nil {
		return nil, err
	}
	return reader, nil
}

var nodeArgument = regexp.MustCompile(`^([A-Za-z0-9][\w.-]*)=(.+)$`)

// splitNodeArgument reads NODE=FILE, unless a file has exactly that name.
func splitNodeArgument(arg string) (node, path string) {
	match := nodeArgument.FindStringSubmatch(arg)
	if _, err := os.Lstat(arg); match == nil || err == nil {
		return "", arg
	}
	return match[1], match[2]
}

func (s *sources) restConfig() (*rest.Config, error) {
	loader := s.kubectl.ToRawKubeConfigLoader()
	raw, err := loader.RawConfig()
	if err != nil {
		return nil, unreadableCluster(err)
	}
	// Without this check, client-go would try localhost:8080 and report a confusing error.
	inPod := os.Getenv("KUBERNETES_SERVICE_HOST") != ""
	choosesCluster := len(raw.Clusters) > 0 && raw.CurrentContext+*s.kubectl.Context+*s.kubectl.ClusterName != ""
	if *s.kubectl.APIServer == "" && !inPod && !choosesCluster {
		return nil, unreadableCluster(errors.New("no kubeconfig names a cluster; name files to read (- for standard input), " +
			"or set --kubeconfig, --context or KUBECONFIG (k3s writes its kubeconfig to " + k3s.Kubeconfig + ")"))
	}
	config, err := s.kubectl.ToRESTConfig()
	if err != nil {
		return nil, unreadableCluster(err)
	}
	return config, nil
}

func (s *sources) readCluster(ctx context.Context, reader *files.Reader) error {
	config, err := s.restConfig()
	if err != nil {
		return err
	}
	collected, err := live.Collect(ctx, config, live.Options{
		Logs: detector.PodLogs(detectors.All()),
		ReadLog: func(ctx context.Context, name, node string, pod evidence.Ref, log io.Reader) error {
			return reader.Read(ctx, files.Origin{Name: name, Node: node, Pod: pod}, log)
		},
	})
	if err != nil {
		return unreadableCluster(err)
	}
	reader.Merge(collected)
	return nil
}

// requireNodes fails if a cluster or a file gave only a part of the list of nodes, and no other input gave all of it.
func requireNodes(ev *evidence.Evidence) error {
	gap, found := ev.NodeListGap()
	switch {
	case !found:
		return nil
	case ev.CollectedAt.IsZero():
		return machineError(fmt.Errorf("the list of nodes is incomplete, with %d read: %s", len(ev.Nodes), gap.Reason))
	case len(ev.Nodes) > 0:
		return unreadableCluster(fmt.Errorf("its list of nodes is incomplete, with %d read: %s", len(ev.Nodes), gap.Reason))
	}
	return unreadableCluster(fmt.Errorf("listing its nodes: %s", gap.Reason))
}

func unreadableCluster(err error) error {
	return machineError(errors.New("cannot read the cluster: " + err.Error()))
}

func (s *sources) statedRanges() ([]evidence.Setting, error) {
	clusterCIDRs, clusterErr := parseRanges("--cluster-cidr", s.clusterCIDRs)
	serviceCIDRs, serviceErr := parseRanges("--service-cidr", s.serviceCIDRs)
	err := errors.Join(clusterErr, serviceErr,
		checkMask("--node-cidr-mask-size", s.nodeMaskIPv4, 32, clusterCIDRs),
		checkMask("--node-cidr-mask-size-ipv6", s.nodeMaskIPv6, 128, clusterCIDRs))
	if err != nil || len(clusterCIDRs)+len(serviceCIDRs)+s.nodeMaskIPv4+s.nodeMaskIPv6 == 0 {
		return nil, err
	}
	return []evidence.Setting{{
		Source: evidence.Source{Name: "command line"}, Origin: evidence.FromUser,
		ClusterCIDRs: clusterCIDRs, ServiceCIDRs: serviceCIDRs, NodeMaskIPv4: s.nodeMaskIPv4, NodeMaskIPv6: s.nodeMaskIPv6,
	}}, nil
}

func parseRanges(flag string, texts []string) ([]netip.Prefix, error) {
	var ranges []netip.Prefix
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %q is not a range such as %s", flag, text, k3s.ClusterCIDR)
		}
		if slices.ContainsFunc(ranges, func(other netip.Prefix) bool { return other.Addr().Is4() == prefix.Addr().Is4() }) {
			return nil, fmt.Errorf("%s: a cluster has at most one IPv4 and one IPv6 range", flag)
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges, nil
}

func checkMask(flag string, mask, addressBits int, clusterCIDRs []netip.Prefix) error {
	if mask < 0 || mask > addressBits {
		return fmt.Errorf("%s: %d is not between 1 and %d", flag, mask, addressBits)
	}
	for _, cidr := range clusterCIDRs {
		if cidr.Addr().BitLen() == addressBits && mask != 0 && mask < cidr.Bits() {
			return fmt.Errorf("%s: a /%d does not fit in %s", flag, mask, cidr)
		}
	}
	return nil
}

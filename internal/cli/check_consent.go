package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/internal/text/say"
)

// announce names the cluster, and lists the objects that check will create.
func (o *checkOptions) announce(cmd *cobra.Command, s *sweep.Sweep, server string) {
	raw, _ := o.sources.kubectl.ToRawKubeConfigLoader().RawConfig() // It has been loaded once already.
	context := cmp.Or(*o.sources.kubectl.Context, raw.CurrentContext, "(none)")
	kinds, nodePorts := map[string]int{}, 0
	for _, object := range s.Objects() {
		kinds[object.GetObjectKind().GroupVersionKind().Kind]++
		if service, ok := object.(*corev1.Service); ok && service.Spec.Type == corev1.ServiceTypeNodePort {
			nodePorts++
		}
	}
	line := func(format string, args ...any) { cmd.PrintErrln(safetext.Clean(fmt.Sprintf(format, args...))) }
	line("Context %s, at %s: %s.", context, server, say.Nodes(s.Nodes()...))
	line("check creates namespace %s (Pod Security level privileged), and removes it at the end. It also creates:", s.Namespace())
	line("  %s of one small pod each (image %s), and a PriorityClass that never preempts other pods",
		say.Count(kinds["Deployment"], "Deployment"), s.Image())
	line("  %s (%s), a service account with no rights, and a Job that ends the pods if check is killed",
		say.Count(kinds["Service"], "Service"), say.Count(nodePorts, "NodePort"))
	if o.path == nil {
		line("  a free hostPort above 61000 on each node where one of your pods has a hostPort")
		line("  a burst of 2,000 pings and 3 MB from each node to one other")
	}
	if kinds["NetworkPolicy"] > 0 {
		line("  a NetworkPolicy, which selects only these pods")
	}
	if o.sweep.Hosts {
		line("  %s, which read their nodes as root and change nothing there", say.Count(kinds["Pod"], "privileged pod"))
	} else {
		line("  %s without privileges in the nodes' own network, to read ip_forward and connect from there",
			say.Count(kinds["Pod"], "pod"))
	}
	if o.path != nil {
		line("It connects to %s a few times from the network of pod %s, and sends no data.\n"+
			"It reads that pod's resolv.conf, and the listening ports at the other end.\n"+
			"It starts nothing in your pods, and writes nothing there.", o.to, o.from)
	}
	if o.duration > 0 {
		line("For %s, each node's pod then opens up to 10 connections a second to the others.", o.duration)
	}
	line("A new pod turns ip_forward on, so check starts no such pod on a node where it is 0.\n" +
		"If the cluster refuses the pods that read ip_forward, check continues, and may then turn ip_forward on.")
	cmd.PrintErrln()
}

func (o *checkOptions) confirm(cmd *cobra.Command) error {
	if o.yes {
		return nil
	}
	if !isTerminal(cmd.InOrStdin()) {
		return errors.New("cannot ask for consent without a terminal; give --yes to create these objects, or --dry-run to see them")
	}
	cmd.PrintErr("Create them? [y/N] ")
	return interruptible(cmd.Context(), func() error {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // The end of input means no.
		if word := strings.ToLower(strings.TrimSpace(line)); word != "y" && word != "yes" {
			return errors.New("nothing was created")
		}
		return nil
	})
}

func printObjects(w io.Writer, objects []runtime.Object, output format) error {
	var printer printers.ResourcePrinter = &printers.YAMLPrinter{}
	if output == formatJSON {
		list := &metav1.List{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}}
		for _, object := range objects {
			list.Items = append(list.Items, runtime.RawExtension{Object: object})
		}
		printer, objects = &printers.JSONPrinter{}, []runtime.Object{list}
	}
	for _, object := range objects {
		if err := printer.PrintObj(object, w); err != nil {
			return machineError(err)
		}
	}
	return nil
}

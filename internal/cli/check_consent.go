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

// announce names the cluster, and counts the very objects that will be created.
func (o *checkOptions) announce(w io.Writer, s *sweep.Sweep, server string) {
	raw, _ := o.sources.kubectl.ToRawKubeConfigLoader().RawConfig() // It has been loaded once already.
	context := cmp.Or(*o.sources.kubectl.Context, raw.CurrentContext, "(none)")
	kinds, nodePorts := map[string]int{}, 0
	for _, object := range s.Objects() {
		kinds[object.GetObjectKind().GroupVersionKind().Kind]++
		if service, ok := object.(*corev1.Service); ok && service.Spec.Type == corev1.ServiceTypeNodePort {
			nodePorts++
		}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Context %s, at %s: %s.\n", context, server, say.Nodes(s.Nodes()...))
	fmt.Fprintf(&text, "check creates namespace %s (Pod Security level privileged), and removes it at the end. With it:\n", s.Namespace())
	fmt.Fprintf(&text, "  %s of one small pod, from the image %s, and a PriorityClass under which they preempt nothing\n",
		say.Count(kinds["Deployment"], "Deployment"), s.Image())
	fmt.Fprintf(&text, "  %s (%s), a service account with no rights, and a Job that ends the pods if check is killed\n",
		say.Count(kinds["Service"], "Service"), say.Count(nodePorts, "NodePort"))
	if o.path == nil {
		fmt.Fprintln(&text, "  a free hostPort above 61000 on each node, and a burst of 2,000 pings and 3 MB from each node to one other")
	}
	if kinds["NetworkPolicy"] > 0 {
		fmt.Fprintln(&text, "  a NetworkPolicy, which selects only these pods")
	}
	if o.sweep.Hosts {
		fmt.Fprintf(&text, "  %s, which read their nodes as root and change nothing there\n", say.Count(kinds["Pod"], "privileged pod"))
	} else {
		fmt.Fprintf(&text, "  %s without privileges in the nodes' own network, to read ip_forward and connect from there\n", say.Count(kinds["Pod"], "pod"))
	}
	if o.path != nil {
		fmt.Fprintf(&text, "It connects to %s a few times from the network of pod %s, and sends no data. It reads that pod's resolv.conf,\n"+
			"and the listening ports at the other end. It starts nothing in your pods, and writes nothing there.\n", o.to, o.from)
	}
	if o.duration > 0 {
		fmt.Fprintf(&text, "For %s, each node's pod then opens up to 10 connections a second to the others.\n", o.duration)
	}
	fmt.Fprintln(&text, "A new pod turns ip_forward on, so none is started where it is 0. If the cluster refuses the pods that read it,\n"+
		"check goes on, and then cannot rule out that it turns ip_forward on.")
	fmt.Fprintln(w, safetext.Clean(text.String()))
}

func (o *checkOptions) confirm(cmd *cobra.Command) error {
	if o.yes {
		return nil
	}
	if !isTerminal(cmd.InOrStdin()) {
		return errors.New("there is no terminal to ask on; give --yes to create these, or --dry-run to see them")
	}
	fmt.Fprint(cmd.ErrOrStderr(), "Create them? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // The end of input is a no.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		if word != "y" && word != "yes" {
			return errors.New("nothing was created")
		}
		return nil
	case <-cmd.Context().Done():
		return cmd.Context().Err()
	}
}

func printObjects(w io.Writer, objects []runtime.Object, output string) error {
	var printer printers.ResourcePrinter = &printers.YAMLPrinter{}
	if output == "json" {
		list := &metav1.List{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}}
		for _, object := range objects {
			list.Items = append(list.Items, runtime.RawExtension{Object: object})
		}
		printer, objects = &printers.JSONPrinter{}, []runtime.Object{list}
	}
	for _, object := range objects {
		if err := printer.PrintObj(object, w); err != nil {
			return exitError{exitMachine, err}
		}
	}
	return nil
}

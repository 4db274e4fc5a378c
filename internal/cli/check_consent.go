package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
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
	kinds := map[string]int{}
	for _, object := range s.Objects() {
		kinds[object.GetObjectKind().GroupVersionKind().Kind]++
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Context %s, at %s: %s.\n", context, server, say.Nodes(s.Nodes()...))
	fmt.Fprintf(&text, "check creates namespace %s (Pod Security level %s), and removes it at the end. In it:\n", s.Namespace(), s.SecurityLevel())
	fmt.Fprintf(&text, "  %s of two small pods, from the image %s\n", say.Count(kinds["Deployment"], "Deployment"), s.Image())
	fmt.Fprintf(&text, "  %s, of which one opens a NodePort\n", say.Count(kinds["Service"], "Service"))
	if o.sweep.Hosts {
		fmt.Fprintf(&text, "  %s, which read their nodes as root and change nothing there\n", say.Count(kinds["Pod"], "privileged pod"))
	}
	fmt.Fprintln(&text, "  a service account with no rights, and a Job that ends the pods if check is killed")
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

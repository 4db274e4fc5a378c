package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/k3repro/k3repro/internal/connection"
	"github.com/k3repro/k3repro/internal/gather/saved"
	"github.com/k3repro/k3repro/internal/sweep"
)

// These limit --for. A shorter time has too few connections to show loss. A longer one makes each pod's log too large.
const shortestFor, longestFor = 10 * time.Second, 24 * time.Hour

// validate finds what would otherwise fail only after the cluster has been written to.
// It looks at which flags were given, so that an empty variable in a script is an error and is not ignored.
func (o *checkOptions) validate(flags *pflag.FlagSet) (failures error) {
	fail := func(format string, args ...any) { failures = errors.Join(failures, fmt.Errorf(format, args...)) }
	if _, err := labels.Parse(o.sweep.Selector); err != nil {
		fail("--selector: %w", err)
	}
	if _, err := name.ParseReference(cmp.Or(o.sweep.Image, sweep.DefaultImage)); err != nil {
		fail("--image: %q is not an image name", o.sweep.Image)
	}
	if o.sweep.OutsideName != "" && !connection.IsDomainName(o.sweep.OutsideName) {
		fail("--outside-name: %q is not a name such as example.com", o.sweep.OutsideName)
	}
	switch host, _, ok := connection.SplitHostPort(o.sweep.Egress); {
	case o.sweep.Egress == "":
	case !ok:
		fail("--egress: %q is not a HOST:PORT such as example.com:443", o.sweep.Egress)
	case connection.IsDomainName(host):
		o.sweep.OutsideName = cmp.Or(o.sweep.OutsideName, host)
	}
	if o.save != "" {
		if err := checkSaveTarget(o.save); err != nil {
			fail("--save: %w", err)
		}
	}
	for _, name := range []string{"save", "egress", "outside-name", "image", "selector"} {
		if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
			fail("--%s: the value is empty; give one, or leave the flag out", name)
		}
	}
	if outOfRange := o.duration < shortestFor || o.duration > longestFor; outOfRange && flags.Changed("for") {
		fail("--for: %s is not between %s and %.0fh", o.duration, shortestFor, longestFor.Hours())
	}
	if flags.Changed("against") {
		if err := o.loadBefore(); err != nil {
			fail("--against: %w", err)
		}
	}
	switch {
	case flags.Changed("from") != flags.Changed("to"):
		fail("--from NAMESPACE/POD and --to HOST:PORT must be given together")
	case flags.Changed("from"):
		var err error
		o.question, err = connection.Parse(o.from, o.to)
		failures = errors.Join(failures, err)
		for _, other := range []string{"for", "against", "selector", "egress", "outside-name"} {
			if flags.Changed(other) {
				fail("--%s cannot be used with --from, which follows one connection", other)
			}
		}
	}
	return failures
}

func (o *checkOptions) loadBefore() error {
	info, err := os.Stat(o.against)
	if err != nil {
		return fmt.Errorf("cannot read %q: %w", o.against, errors.Unwrap(err))
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a file that check --save wrote", o.against)
	}
	if isSameFile(o.against, o.save) {
		return fmt.Errorf("--save would replace %s; give it another file", o.against)
	}
	file, err := os.Open(o.against)
	if err != nil {
		return err
	}
	defer file.Close()
	if o.before, err = saved.Load(file); err != nil {
		return fmt.Errorf("%s is not a file that check --save wrote: %w", o.against, err)
	}
	return nil
}

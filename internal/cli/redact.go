package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/internal/redact"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/internal/text/say"
)

func newRedactCommand() *cobra.Command {
	var mapFile string
	cmd := &cobra.Command{
		Use: "redact INPUT",
		Long: `Replace the names and addresses in evidence, an archive or a log, so that you can post it.

Each name gets one alias. Each network is moved as a whole, so subnets and overlaps
stay as they were. Secrets are masked. INPUT may be - for standard input.

The result goes to standard output. An archive or a folder becomes a tar.gz, and
anything else stays text.

Names are recognised in known fields, columns, prompts and commands. A name that
appears only in free text is missed, so read the result before you post it. To hide
such a name, add it to the file of --map and run redact again.

Exit status:
  0  the result was written
  1  it was written, but its diagnosis differs from that of the input
  2  bad input
  3  it could not be written`,
		Example: `  k3repro redact production.json --map private.json > public.json
  k3repro redact node.tar.gz > public.tar.gz
  journalctl -u k3s | k3repro redact - > k3s.log`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if isNoFile := mapFile == "" || mapFile == stdio; isNoFile && cmd.Flags().Changed("map") {
				return errors.New("--map: give the name of a file")
			}
			return runRedact(cmd, args[0], mapFile)
		},
	}
	cmd.Flags().StringVar(&mapFile, "map", "", "save the real names and their aliases in this private file, and reuse those that it has")
	return cmd
}

func runRedact(cmd *cobra.Command, input, mapFile string) error {
	aliases, err := openAliases(mapFile, input)
	if err != nil {
		return fmt.Errorf("--map: %w", err)
	}
	// Nothing is printed until everything is redacted. Other users cannot read the temporary folder.
	scratch, err := os.MkdirTemp("", "k3repro-redact-")
	if err != nil {
		return machineError(err)
	}
	defer os.RemoveAll(scratch)
	if input, err = rereadable(cmd, input, scratch); err != nil {
		return err
	}
	out, err := os.Create(filepath.Join(scratch, "result"))
	if err != nil {
		return machineError(err)
	}
	defer out.Close()
	result, err := redact.Path(cmd.Context(), input, out, aliases, detectors.All())
	if err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), scratch+string(filepath.Separator), ""))
	}
	if result.IsArchive && isTerminal(cmd.OutOrStdout()) {
		return errors.New("the result is a tar.gz; send it to a file: k3repro redact INPUT > redacted.tar.gz")
	}
	if mapFile != "" {
		if err := aliases.Write(mapFile, namemap.Redact); err != nil {
			return machineError(fmt.Errorf("--map: %w", err))
		}
	}
	if _, err := io.Copy(cmd.OutOrStdout(), io.NewSectionReader(out, 0, math.MaxInt64)); err != nil {
		return machineError(fmt.Errorf("writing the result: %w", err))
	}
	return summariseRedaction(cmd, result, aliases)
}

// openAliases returns an empty map for a file that is new or empty.
func openAliases(path, input string) (*namemap.Map, error) {
	if path == "" {
		return &namemap.Map{}, nil
	}
	folder, _ := filepath.Abs(input) // Without a working folder, reading the input fails too.
	absolute, _ := filepath.Abs(path)
	if within, err := filepath.Rel(folder, absolute); err == nil && filepath.IsLocal(within) {
		return nil, fmt.Errorf("%s is part of the input, and would be posted with it", path)
	}
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return &namemap.Map{}, checkSaveTarget(path)
	case err == nil && info.Mode().IsRegular() && info.Size() == 0:
		return &namemap.Map{}, nil
	}
	return namemap.Read(path, namemap.Redact)
}

// rereadable copies standard input or a pipe to a file, since the input is read more than once.
func rereadable(cmd *cobra.Command, input, scratch string) (string, error) {
	switch info, err := os.Stat(input); {
	case input == stdio:
	case err != nil || info.IsDir() || info.Mode().IsRegular():
		return input, nil
	case info.Mode()&fs.ModeNamedPipe == 0:
		return "", fmt.Errorf("%s is not a file, a folder or a pipe", input)
	}
	copied, err := os.Create(filepath.Join(scratch, "stdin"))
	if err != nil {
		return "", machineError(err)
	}
	defer copied.Close()
	return copied.Name(), interruptible(cmd.Context(), func() error { return copyInput(copied, input, cmd.InOrStdin()) })
}

func copyInput(to io.Writer, input string, from io.Reader) error {
	if input != stdio {
		pipe, err := os.Open(input)
		if err != nil {
			return err
		}
		defer pipe.Close()
		from = pipe
	}
	_, err := io.Copy(to, from)
	return err
}

func summariseRedaction(cmd *cobra.Command, result redact.Result, aliases *namemap.Map) error {
	counts := map[namemap.Kind]int{}
	for _, entry := range aliases.Entries {
		counts[entry.Kind]++
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Replaced %s, %s, %s and %s. Read the result before you post it.\n",
		say.Count(counts[namemap.Node], "node name"), say.Count(counts[namemap.Other], "other name"),
		say.Count(counts[namemap.Network], "network"), say.Count(counts[namemap.Address], "address"))
	if len(result.Kept) > 0 {
		fmt.Fprintf(&text, "Not replaced, because that would change the meaning: %s.\n", say.ListUpTo(20, result.Kept))
	}
	for _, gap := range result.LeftOut {
		fmt.Fprintf(&text, "Left out: %s: %s\n", gap.What, gap.Reason)
	}
	cmd.PrintErr(safetext.Clean(text.String()))
	if len(result.Lost)+len(result.Gained) == 0 {
		return nil
	}
	return exitError{exitUnmet, fmt.Errorf("the result's diagnosis differs from the input's: it loses %s, and gains %s",
		cmp.Or(say.List(result.Lost), "nothing"), cmp.Or(say.List(result.Gained), "nothing"))}
}

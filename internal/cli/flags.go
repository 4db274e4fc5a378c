package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// choice is the value of a flag that takes one of a few words.
type choice[T ~string] struct {
	value   *T
	allowed []string
}

// addChoiceFlag also adds the words to shell completion. The default is the value's present content.
func addChoiceFlag[T ~string](cmd *cobra.Command, value *T, name, shorthand, usage string, allowed ...string) {
	cmd.Flags().VarP(choice[T]{value, allowed}, name, shorthand, usage)
	completeWords(cmd, name, allowed...)
}

func (c choice[T]) Type() string   { return "string" }
func (c choice[T]) String() string { return string(*c.value) }

func (c choice[T]) Set(word string) error {
	if !slices.Contains(c.allowed, word) {
		return fmt.Errorf("it must be %s", joinWithOr(c.allowed))
	}
	*c.value = T(word)
	return nil
}

func joinWithOr(words []string) string {
	last := len(words) - 1
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

// format is the value of --output.
type format string

const formatJSON format = "json"

// addOutputFlag offers text, json and any further formats.
func addOutputFlag(cmd *cobra.Command, value *format, further ...string) {
	allowed := append([]string{"text", "json"}, further...)
	*value = "text"
	addChoiceFlag(cmd, value, "output", "o", "the output format: "+joinWithOr(allowed), allowed...)
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete)) // It fails only for a flag that was never added.
}

func completeWords(cmd *cobra.Command, flag string, words ...string) {
	completeFlag(cmd, flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

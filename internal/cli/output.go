package cli

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
)

// textOrJSON is the --output flag of the commands that have just these two forms.
type textOrJSON struct{ isJSON bool }

func (o *textOrJSON) addTo(command *cobra.Command) {
	command.Flags().VarP(o, "output", "o", "text or json")
	completeFlag(command, "output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
}

func (o *textOrJSON) Type() string { return "string" }

func (o *textOrJSON) String() string {
	if o.isJSON {
		return "json"
	}
	return "text"
}

func (o *textOrJSON) Set(value string) error {
	if value != "text" && value != "json" {
		return errors.New("it must be text or json")
	}
	o.isJSON = value == "json"
	return nil
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func completeFlag(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, complete)) // It fails only for a flag that was never added.
}

package cli

import "github.com/spf13/cobra"

func explainCommands() []*cobra.Command { return nil }

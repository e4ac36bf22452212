package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func cliPage(root *cobra.Command) string {
	var p page
	p.block("# CLI reference")
	p.block("`berth COMMAND --help` prints the same. [The CLI](../guides/cli.md) has `kubectl berth`, completion and the exit codes.")
	commands := leaves(root)
	p.table("Command", "Does")
	for _, command := range commands {
		name := command.CommandPath()
		p.row(fmt.Sprintf("[`%s`](#%s)", name, strings.ReplaceAll(name, " ", "-")), prose(command.Short))
	}
	for _, command := range commands {
		p.block("## " + command.CommandPath())
		p.block(codes(command.UseLine()))
		for paragraph := range strings.SplitSeq(cmp.Or(command.Long, command.Short+"."), "\n\n") {
			p.block(prose(paragraph))
		}
		if command.Example != "" {
			p.block("```sh" + strings.ReplaceAll("\n"+command.Example, "\n  ", "\n") + "\n```")
		}
		if command.HasAvailableFlags() {
			p.table("Flag", "Default", "Meaning")
			command.Flags().VisitAll(func(flag *pflag.Flag) {
				if !flag.Hidden {
					p.row(flagCells(flag)...)
				}
			})
		}
	}
	return p.String()
}

// leaves are the commands that do something, and not only group others.
func leaves(command *cobra.Command) (found []*cobra.Command) {
	if !command.HasAvailableSubCommands() {
		return []*cobra.Command{command}
	}
	for _, below := range command.Commands() {
		if below.IsAvailableCommand() {
			found = append(found, leaves(below)...)
		}
	}
	return found
}

func flagCells(flag *pflag.Flag) []string {
	value, meaning := pflag.UnquoteUsage(flag)
	form := "--" + flag.Name
	if flag.Shorthand != "" {
		form = "-" + flag.Shorthand + ", " + form
	}
	if value != "" && flag.NoOptDefVal != "" {
		form += "[=" + value + "]"
	} else if value != "" {
		form += " " + value
	}
	preset := strings.Trim(flag.DefValue, "[]")
	if slices.Contains([]string{"", "false", "0", "0s"}, preset) {
		return []string{codes(form), "", prose(meaning)}
	}
	return []string{codes(form), codes(preset), prose(meaning)}
}

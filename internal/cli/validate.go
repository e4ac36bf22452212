package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

func validateCommand() *cobra.Command {
	var paths []string
	command := &cobra.Command{
		Use:   "validate -f PATH",
		Short: "Check manifests and print their route tables",
		Long: `Print the claims, Gateways and route tables that 'berth run' would make of the
files, and every problem with its file and line. No port is opened and no cluster
is asked.

The exit code is 0 with no problem, 1 with any, and 2 for a wrong command line.`,
		Example: `  berth validate -f examples/standalone
  kustomize build . | berth validate -f -`,
		RunE: func(command *cobra.Command, _ []string) error {
			set, err := manifest.Load(paths, command.InOrStdin())
			if err != nil {
				return failure{err}
			}
			if len(set.Objects) == 0 && len(set.Findings) == 0 {
				return failure{fmt.Errorf("%s holds nothing that Berth reads; put claims, Ingresses or Gateways in .yaml, .yml or .json files", strings.Join(paths, ", "))}
			}
			status := standalone.Check(set)
			printCheck(command.OutOrStdout(), status)
			if status.Problems() > 0 {
				return errReported
			}
			return nil
		},
	}
	addFilesFlag(command, &paths, "`PATH` of a manifest or a folder of them, or - for standard input; may be repeated")
	return command
}

func printCheck(out io.Writer, status standalone.Status) {
	claims := 0
	for _, claim := range status.Claims {
		if !claim.StandIn {
			claims++
		}
		if claim.Table == nil {
			fmt.Fprintf(out, "%s: no load balancer, so its routes are not checked\n\n", claim.Title)
			continue
		}
		facts := []string{"class " + claim.ClassName}
		for _, address := range claim.Addresses {
			facts = append(facts, "address "+address.String())
		}
		if claim.IngressClass != "" {
			facts = append(facts, "IngressClass "+claim.IngressClass)
		}
		for _, title := range claim.Gateways {
			facts = append(facts, "shared with "+title)
		}
		fmt.Fprintf(out, "%s: %s\n", claim.Title, strings.Join(facts, ", "))
		for line := range strings.Lines(claim.Table.String()) {
			fmt.Fprintln(out, "  "+strings.TrimSuffix(line, "\n"))
		}
		fmt.Fprintln(out)
	}
	for _, finding := range status.Findings {
		fmt.Fprintln(out, finding)
	}
	for _, file := range status.Files {
		if file.Broken {
			fmt.Fprintf(out, "left out %s, which is broken\n", file.Path)
		}
	}
	counts := standalone.Count(claims, "claim")
	if gateways := status.Gateways(); gateways > 0 {
		counts += ", " + standalone.Count(gateways, "Gateway")
	}
	fmt.Fprintf(out, "%s, %s\n", counts, standalone.Count(status.Problems(), "problem"))
}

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
				const remedy = "put claims, Ingresses or Gateways in .yaml, .yml or .json files"
				return failure{fmt.Errorf("%s holds nothing that Berth reads; %s", strings.Join(paths, ", "), remedy)}
			}
			status := standalone.Check(set)
			printCheck(command.OutOrStdout(), status)
			if status.ProblemCount() > 0 {
				return errReported
			}
			return nil
		},
	}
	addFilesFlag(command, &paths, "`PATH` of a manifest or a folder of them, or - for standard input; may be repeated")
	return command
}

// printCheck prints each claim with its route table, then the findings and the broken files, and last the totals.
func printCheck(out io.Writer, status standalone.Status) {
	claims := 0
	for _, claim := range status.Claims {
		if !claim.IsGateway {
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
	standalone.PrintFindings(out, status.Findings)
	var brokenFiles []string
	for _, file := range status.Files {
		if file.Broken {
			brokenFiles = append(brokenFiles, "left out "+file.Path+", which is broken")
		}
	}
	standalone.PrintLines(out, brokenFiles, "broken file")
	counts := standalone.Count(claims, "claim")
	if gateways := status.GatewayCount(); gateways > 0 {
		counts += ", " + standalone.Count(gateways, "Gateway")
	}
	fmt.Fprintf(out, "%s, %s\n", counts, standalone.Count(status.ProblemCount(), "problem"))
}

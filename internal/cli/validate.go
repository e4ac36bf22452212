package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// validateOptions is the command line of `berth validate`.
type validateOptions struct {
	*cluster
	paths           []string
	offline, online bool
}

func validateCommand() *cobra.Command {
	v := &validateOptions{}
	command := &cobra.Command{
		Use:   "validate -f PATH",
		Short: "Check manifests before you apply them",
		Long: `Check manifests, and print their routes and every problem with its file and line.
Nothing is changed, and no port is opened.

A team's files have Ingresses or Gateway API routes, but no claim or Gateway. If a
cluster is configured, they are checked against what it serves now, which needs
rights to only their namespace. Otherwise they are checked as a shared claim would
serve them. The output lists what was not checked.

Files with a claim or a Gateway are checked as 'berth run' would serve them. No
cluster is asked about them, unless you pass --online.

The exit code is 0 with no problem, 1 with any or if the cluster cannot be asked,
and 2 for a wrong command line.`,
		Example: `  berth validate -f ingress.yaml -n shop
  berth validate -f examples/standalone
  kustomize build . | berth validate --offline -f -`,
		RunE: func(command *cobra.Command, _ []string) error { return v.run(command) },
	}
	v.cluster = addClusterFlags(command)
	addFilesFlag(command, &v.paths, "`PATH` of a manifest or a folder of them, or - for standard input; may be repeated")
	command.Flags().BoolVar(&v.offline, "offline", false, "ask no cluster, even if one is configured")
	command.Flags().BoolVar(&v.online, "online", false, "check the routes against the cluster, and fail if none is configured")
	command.Flags().Lookup("namespace").Usage = "`NAME` of the namespace for objects that name none; default: the context's"
	command.MarkFlagsMutuallyExclusive("offline", "online")
	return command
}

func (v *validateOptions) run(command *cobra.Command) error {
	set, err := manifest.Load(v.paths, command.InOrStdin())
	if err != nil {
		return failure{err}
	}
	if len(set.Objects) == 0 && len(set.Findings) == 0 {
		const remedy = "put claims, Ingresses or Gateways in .yaml, .yml or .json files"
		return failure{fmt.Errorf("%s holds nothing that Berth reads; %s", strings.Join(v.paths, ", "), remedy)}
	}
	checksRoutes := v.online || isTeamsFiles(set)
	if chosen := v.overrides.Context.Namespace; chosen != "" {
		// kubectl refuses such files too.
		for _, object := range set.Objects {
			if !object.OmitsNamespace && object.Key.Namespace != "" && object.Key.Namespace != chosen {
				return failure{fmt.Errorf("%s: %s is not in namespace %s; leave out -n, or correct the object", object.At, object.Key, chosen)}
			}
		}
		set = set.InNamespace(chosen)
	} else if checksRoutes {
		set = set.InNamespace(v.namespace())
	}
	if checksRoutes {
		return v.checkRoutes(command.Context(), command.OutOrStdout(), set)
	}
	status := standalone.Check(set)
	printCheck(command.OutOrStdout(), status)
	if status.ProblemCount() > 0 {
		return errReported
	}
	return nil
}

// isTeamsFiles reports whether the files have namespaced objects, but no claim or Gateway to serve them.
func isTeamsFiles(set *manifest.Set) bool {
	isNamespaced := func(object manifest.Object) bool { return object.Key.Namespace != "" }
	serves := func(object manifest.Object) bool {
		return object.Key.Kind == objectref.Claim || object.Key.Kind == objectref.Gateway
	}
	return slices.ContainsFunc(set.Objects, isNamespaced) && !slices.ContainsFunc(set.Objects, serves)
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
	printFileFindings(out, status)
	counts := standalone.Count(claims, "claim")
	if gateways := status.GatewayCount(); gateways > 0 {
		counts += ", " + standalone.Count(gateways, "Gateway")
	}
	fmt.Fprintf(out, "%s, %s\n", counts, standalone.Count(status.ProblemCount(), "problem"))
}

// printFileFindings prints the findings, and then the broken files.
func printFileFindings(out io.Writer, status standalone.Status) {
	standalone.PrintFindings(out, status.Findings)
	var brokenFiles []string
	for _, file := range status.Files {
		if file.Broken {
			brokenFiles = append(brokenFiles, "left out "+file.Path+", which is broken")
		}
	}
	standalone.PrintLines(out, brokenFiles, "broken file")
}

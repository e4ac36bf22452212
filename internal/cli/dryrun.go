package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/remote"
	"github.com/berth-lb/berth/internal/routing/keyring"
)

func dryRunCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "dry-run [NAMESPACE/]CLAIM",
		Short: "Print what would be sent to F5 or Google Cloud for a claim",
		Long: `Print the requests that create a claim's load balancer at its provider, with
private keys left out. Nothing is sent to the provider, and no credential is used.
A Gateway with its own load balancer is named as gateway/NAMESPACE/NAME.

It reads the cluster, or with -f the files alone. Routes that would be closed are
named on standard error, and the exit code is then 1.`,
		Example: `  berth dry-run shop/web
  berth dry-run shop/appliance -f examples/f5.yaml`,
		Args: oneArgument("the claim, as NAME or NAMESPACE/NAME"),
	}
	objectSource := addSourceFlags(command)
	command.ValidArgsFunction = objectSource.completeClaims
	command.RunE = func(command *cobra.Command, args []string) error {
		read, err := objectSource.read(command)
		if err != nil {
			return err
		}
		key, isGateway := objectSource.ownerKey(args[0])
		title := "claim " + key.String()
		if isGateway {
			title = "Gateway " + key.String()
			key = plan.SyntheticClaimKey(key)
		}
		faults, err := dryRun(command.OutOrStdout(), read, key, title)
		if err != nil {
			return failure{err}
		}
		if printProblems(command.ErrOrStderr(), faults) {
			return errReported
		}
		return nil
	}
	return command
}

// dryRun prints the requests that would create the claim's load balancer at its remote provider. It returns the faults of
// the claim's routes. Messages call the claim or Gateway by the given title.
func dryRun(out io.Writer, read resolved, key types.NamespacedName, title string) ([]string, error) {
	i := slices.IndexFunc(read.Plan.Claims, func(claim *plan.Claim) bool { return claim.Key() == key })
	if i < 0 {
		return nil, fmt.Errorf(
			"%s does not exist; name a claim as NAMESPACE/NAME, "+
				"or a Gateway with its own load balancer as gateway/NAMESPACE/NAME", title)
	}
	claim := read.Plan.Claims[i]
	switch {
	case claim.Problem != nil:
		return nil, fmt.Errorf("%s: %s", title, claim.Problem.Message())
	case claim.Balancer == nil || claim.Balancer.Serving == nil:
		return nil, fmt.Errorf("%s has no load balancer now, so nothing would be sent; try again once it has an address", title)
	case claim.Balancer.Serving.Remote == nil:
		return nil, fmt.Errorf(
			"%s has class %s, whose proxies run in the cluster, so there are no requests to print; name a claim with provider f5 or gcp",
			title, claim.ClassName)
	}
	// A keyring gives every certificate of the table a usable key pair before the table is sent.
	table, err := new(keyring.Keyring).Complete(read.Routes.Tables[key], slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	desired := remote.Describe(claim.Balancer, table, read.Nodes, read.EndpointSlices)
	requests, refusals, err := remote.DryRun(claim.Balancer.Serving.Remote.Engine, desired)
	for _, request := range requests {
		var body bytes.Buffer
		indentErr := json.Indent(&body, bytes.TrimSpace(request.Body), "", "  ")
		err = errors.Join(err, indentErr)
		fmt.Fprintf(out, "%s %s\n%s\n\n", request.Method, request.URL, &body)
	}
	var faults []string
	for _, fault := range read.Routes.Faults {
		if fault.Parent.Key() == key {
			faults = append(faults, fault.String())
		}
	}
	for _, fault := range read.Gateways.Faults {
		if slices.ContainsFunc(claim.Gateways, func(g *plan.Gateway) bool { return g.Key() == fault.Parent.Key() }) {
			faults = append(faults, fault.Object.String()+": "+fault.Message())
		}
	}
	for _, refusal := range refusals {
		faults = append(faults, cmp.Or(refusal.Object.String(), title)+": "+refusal.Message())
	}
	return faults, err
}

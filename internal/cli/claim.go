package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/control/plan"
)

const claimCallTimeout = 10 * time.Second

// claimOptions holds the flags of `berth claim`.
type claimOptions struct {
	class, pool, exposure string
	addresses             []string
	replicas              int32
	wait, dryRun          bool
	timeout               time.Duration
}

// claimResult is the JSON output of `berth claim`.
type claimResult struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Action is created, configured or unchanged.
	Action           string                        `json:"action"`
	DryRun           bool                          `json:"dryRun"`
	Spec             berthv1.LoadBalancerClaimSpec `json:"spec"`
	Ready            bool                          `json:"ready"`
	Addresses        []string                      `json:"addresses"`
	IngressClassName string                        `json:"ingressClassName"`
	Problem          string                        `json:"problem,omitempty"`
}

func claimCommand() *cobra.Command {
	var options claimOptions
	command := &cobra.Command{
		Use:   "claim NAME",
		Short: "Ask for a load balancer",
		Long: `Create a LoadBalancerClaim. If the claim exists, only the fields whose flags you give are changed.
You need rights only to the claims of one namespace.

With --wait it exits with 1 as soon as the claim is Stalled, and prints the remedy.`,
		Example: `  berth claim web -n shop --wait
  berth claim web -n shop --pool office --replicas 3 --dry-run -o json`,
		Args: oneArgument("the claim's name"),
	}
	target := addClusterFlags(command)
	output := addOutputFlag(command)
	flags := command.Flags()
	command.ValidArgsFunction = target.completeClaims
	flags.StringVar(&options.class, "class", "", "`NAME` of the LoadBalancerClass")
	flags.StringVar(&options.pool, "pool", "", "`NAME` of the AddressPool to take an address from")
	flags.StringSliceVar(&options.addresses, "address", nil, "the IP `ADDRESS` to ask for; give it twice for IPv4 and IPv6")
	flags.StringVar(&options.exposure, "exposure", "",
		"`HOW` clients reach the proxies: VirtualIP, HostNetwork, NodePort, ClusterLoadBalancer or Provider")
	flags.Int32Var(&options.replicas, "replicas", 0, "`NUMBER` of proxies")
	flags.BoolVar(&options.wait, "wait", false, "wait until the claim is ready")
	flags.DurationVar(&options.timeout, "timeout", 5*time.Minute, "the longest `DURATION` that --wait waits")
	flags.BoolVar(&options.dryRun, "dry-run", false, "have the API server validate the claim, and store nothing")
	command.MarkFlagsMutuallyExclusive("wait", "dry-run")
	command.RunE = func(command *cobra.Command, args []string) error {
		key := target.claimKey(args[0])
		if err := options.check(command, key); err != nil {
			return err
		}
		var api client.Client
		api, err := target.client(claimCallTimeout)
		if err != nil {
			return failure{err}
		}
		if options.dryRun {
			api = client.NewDryRunClient(api)
		}
		claim, action, err := options.store(command, api, key)
		switch {
		case apierrors.IsInvalid(err), errors.Is(err, errClaimDeleted), apierrors.IsNotFound(err):
			return failure{errors.New(printable(fmt.Sprintf("claim %s: %v", key, err)))}
		case err != nil:
			// A quota or a terminating namespace also gives Forbidden, so the remedy is conditional.
			remedy := "if you lack the rights, ask an admin to bind ClusterRole berth-claims-edit to you in namespace "
			return failure{target.explainFailure("create or update claim "+key.String()+" in", err, remedy+key.Namespace)}
		}
		if options.wait {
			claim, err = awaitClaim(command, api, claim, options.timeout)
		}
		return options.print(command, *output, claim, action, err)
	}
	return command
}

// check validates the flags and the claim's name.
func (o claimOptions) check(command *cobra.Command, key types.NamespacedName) error {
	for _, address := range o.addresses {
		if _, err := netip.ParseAddr(address); err != nil {
			return fmt.Errorf("--address %q is not an address; write one such as 10.20.0.200", address)
		}
	}
	switch {
	case len(validation.IsDNS1123Label(key.Name)) > 0:
		return fmt.Errorf("%q cannot name a claim; use at most 63 lower-case letters, digits and dashes", key.Name)
	case command.Flags().Changed("replicas") && o.replicas < 1:
		return fmt.Errorf("--replicas %d is too low; write 1 or more", o.replicas)
	case o.timeout <= 0:
		return fmt.Errorf("--timeout %s is not positive; write a duration such as 2m", o.timeout)
	}
	return nil
}

// applyFlags copies the flags that the user gave into the spec. Other fields stay as they are.
func (o claimOptions) applyFlags(command *cobra.Command, spec *berthv1.LoadBalancerClaimSpec) {
	given := command.Flags().Changed
	if given("class") {
		spec.ClassName = o.class
	}
	if given("pool") {
		spec.PoolName = o.pool
	}
	if given("address") {
		spec.Addresses = o.addresses
	}
	if given("exposure") {
		spec.Exposure = berthv1.Exposure(o.exposure)
	}
	if given("replicas") {
		spec.Replicas = &o.replicas
	}
}

var errClaimDeleted = errors.New("the claim is being deleted; run this command again once it is gone")

// store creates the claim, or patches it if it exists. It returns the claim and the action that it took:
// "created", "configured" or "unchanged".
func (o claimOptions) store(
	command *cobra.Command, api client.Client, key types.NamespacedName,
) (*berthv1.LoadBalancerClaim, string, error) {
	ctx := command.Context()
	claim := &berthv1.LoadBalancerClaim{}
	err := api.Get(ctx, key, claim)
	if apierrors.IsNotFound(err) {
		fresh := &berthv1.LoadBalancerClaim{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
		o.applyFlags(command, &fresh.Spec)
		err = api.Create(ctx, fresh)
		if !apierrors.IsAlreadyExists(err) {
			return fresh, "created", err
		}
		// Someone else has just created the claim, so patch theirs.
		err = api.Get(ctx, key, claim)
	}
	if err != nil {
		return nil, "", err
	}
	if claim.DeletionTimestamp != nil {
		return nil, "", errClaimDeleted
	}
	before := claim.DeepCopy()
	o.applyFlags(command, &claim.Spec)
	if equality.Semantic.DeepEqual(before.Spec, claim.Spec) {
		return claim, "unchanged", nil
	}
	return claim, "configured", api.Patch(ctx, claim, client.MergeFrom(before))
}

// currentConditions returns the claim's conditions, or nil if the status is about an earlier version of the spec.
func currentConditions(claim *berthv1.LoadBalancerClaim) []metav1.Condition {
	if claim.Status.ObservedGeneration < claim.Generation {
		return nil
	}
	return claim.Status.Conditions
}

// awaitClaim polls the claim until it is ready, stalled or deleted, or the timeout passes. The text of its error
// is meant to follow the claim's name. A failed read does not end the wait, because an API server that is starting
// refuses even requests that it will allow later.
func awaitClaim(
	command *cobra.Command, api client.Client, claim *berthv1.LoadBalancerClaim, timeout time.Duration,
) (*berthv1.LoadBalancerClaim, error) {
	ctx, cancel := context.WithTimeout(command.Context(), timeout)
	defer cancel()
	progress := newProgress(command)
	defer progress.done()
	var readErr error
	for {
		state := "the operator has not seen it yet"
		conditions := currentConditions(claim)
		if ready := meta.FindStatusCondition(conditions, berthv1.ConditionReady); ready != nil {
			state = cmp.Or(ready.Message, ready.Reason)
		}
		// A 404 means that the claim is deleted only if the API server itself sent it as a Status. Any other 404 is a
		// failed read.
		isGone := apierrors.IsNotFound(readErr) && !apierrors.IsUnexpectedServerError(readErr)
		switch {
		case claim.DeletionTimestamp != nil, isGone:
			return claim, errors.New("was deleted during the wait; run this command again to create it")
		case meta.IsStatusConditionTrue(conditions, berthv1.ConditionStalled):
			stalled := meta.FindStatusCondition(conditions, berthv1.ConditionStalled)
			return claim, fmt.Errorf("is stalled: %s: %s", stalled.Reason, stalled.Message)
		case meta.IsStatusConditionTrue(conditions, berthv1.ConditionReady):
			return claim, nil
		case readErr != nil:
			state = "cannot read it from the API server: " + readErr.Error()
		}
		progress.show("waiting: " + strings.TrimPrefix(state, "waiting "))
		if !wait.For(ctx, 250*time.Millisecond) {
			return claim, fmt.Errorf("is not ready after %s: %s; the claim is kept, so check `berth status` or wait again", timeout, state)
		}
		latest := &berthv1.LoadBalancerClaim{}
		if err := api.Get(ctx, client.ObjectKeyFromObject(claim), latest); err == nil {
			claim = latest
			readErr = nil
		} else if ctx.Err() == nil {
			readErr = err
		}
	}
}

// print writes the result of `berth claim`. waitErr is the error of awaitClaim, if any, and becomes the command's error.
func (o claimOptions) print(command *cobra.Command, output format, claim *berthv1.LoadBalancerClaim, action string, waitErr error) error {
	key := client.ObjectKeyFromObject(claim)
	out := command.OutOrStdout()
	result := claimResult{
		Namespace:        key.Namespace,
		Name:             key.Name,
		Action:           action,
		DryRun:           o.dryRun,
		Spec:             claim.Spec,
		Ready:            meta.IsStatusConditionTrue(currentConditions(claim), berthv1.ConditionReady),
		Addresses:        append([]string{}, claim.Status.Addresses...),
		IngressClassName: cmp.Or(claim.Status.IngressClassName, plan.IngressClassName(key)),
	}
	if waitErr != nil {
		result.Problem = fmt.Sprintf("claim %s %v", key, waitErr)
		waitErr = failure{errors.New(printable(result.Problem))}
	}
	if output == asJSON {
		if err := printJSON(out, result); err != nil {
			return err
		}
		return waitErr
	}
	if o.dryRun {
		action += " (dry run)"
	}
	fmt.Fprintln(out, "claim", printable(key.String()), action)
	if waitErr != nil {
		return waitErr
	}
	if result.Ready {
		fmt.Fprintln(out, "address:", printable(strings.Join(result.Addresses, ", ")))
	}
	fmt.Fprintln(out, "ingressClassName:", printable(result.IngressClassName))
	return nil
}

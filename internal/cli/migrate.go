package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-lb/berth/internal/cli/migrate"
	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/routing"
)

const asYAML format = "yaml"

// migrateOptions holds the flags of `berth migrate`. The parse methods move the text fields into Options.
type migrateOptions struct {
	migrate.Options
	output, claim      string
	addresses, trusted []string
}

// controllerFlags returns the flags that override the ingress-nginx controller's arguments of the same names. Each map
// has a part of the help text, by the flag's name. The flags of the first map take NAMESPACE/NAME, and the flags of the
// second are booleans.
func controllerFlags() (objectFlags, booleanFlags map[string]string) {
	objectFlags = map[string]string{
		migrate.ArgConfigMap:      "ConfigMap of settings",
		migrate.ArgTCP:            "ConfigMap of TCP ports",
		migrate.ArgUDP:            "ConfigMap of UDP ports",
		migrate.ArgCertificate:    "default certificate's Secret",
		migrate.ArgDefaultBackend: "default backend",
		migrate.ArgService:        "own Service",
	}
	booleanFlags = map[string]string{
		migrate.ArgWithoutClass: "serves the Ingresses that name no class",
		migrate.ArgPassthrough:  "passes TLS through where an Ingress asks",
	}
	return objectFlags, booleanFlags
}

func migrateCommand() *cobra.Command {
	var o migrateOptions
	command := &cobra.Command{
		Use:   "migrate",
		Short: "Check a move from ingress-nginx, and print the manifests that replace it",
		Long: `Report whether each Ingress of an ingress-nginx controller would be the same, different or blocked
under Berth. It reads the cluster, or the files given with -f, and changes nothing. Berth need not be
installed yet.

With -o yaml it prints only the manifests that replace the controller, and the report goes to standard error.
A flag with the name of a controller argument, such as --configmap, overrides that argument.

It exits with 1 if anything is blocked: an Ingress, a stream or the claim.`,
		Example: `  berth migrate
  berth migrate -o yaml > takeover.yaml
  berth migrate -f manifests/ --configmap edge/settings --address 10.20.0.80`,
		Args: cobra.NoArgs,
	}
	objectSource := addSourceFlags(command)
	flags := command.Flags()
	flags.StringVarP(&o.output, "output", "o", string(asText), "print as `FORMAT`: text, json or yaml")
	completeFlag(command, "output", "text", "json", "yaml")
	hideFlags(command, "namespace")
	flags.StringVar(&o.IngressClass, "ingress-class", "",
		"`NAME` of the IngressClass to take over; default: ingress-nginx's only one, else nginx")
	flags.StringVar(&o.claim, "claim", "",
		"`NAMESPACE/NAME` of the claim; default: the controller's namespace and the IngressClass's name")
	flags.StringSliceVar(&o.addresses, "address", nil,
		"the `IP` to take over, one of each family; default: that of the controller's Service")
	flags.BoolVar(&o.NewAddress, "new-address", false, "take a free address from a pool, and leave the controller its own")
	flags.StringSliceVar(&o.trusted, "trusted-proxies", nil, "`CIDRS` of the proxies in front, in place of proxy-real-ip-cidr")
	flags.StringSliceVar(&o.Without, "without", nil,
		"accept the loss of `KEY`: an access setting that cannot be carried over, or a stream such as tcp/25")
	flags.StringVar(&o.ClusterDomain, "cluster-domain", "cluster.local", "the cluster's DNS `DOMAIN`, for backends in other namespaces")
	flags.String(migrate.ArgPrefix, "", "the `PREFIX` of the annotations that the controller reads")
	objectFlags, booleanFlags := controllerFlags()
	for name, what := range objectFlags {
		flags.String(name, "", "`NAMESPACE/NAME` of the controller's "+what)
	}
	for name, what := range booleanFlags {
		flags.Bool(name, false, "the controller "+what)
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := errors.Join(o.parseNames(command), o.parseAddresses(), o.parseArguments(command)); err != nil {
			return err
		}
		report, err := assessMigration(command, objectSource, o.Options)
		if err != nil {
			return err
		}
		err = printMigration(command, format(o.output), report)
		if err == nil && report.Blocks() {
			return errReported
		}
		return err
	}
	return command
}

// parseNames parses --claim, and validates --output and the other flags that take names.
func (o *migrateOptions) parseNames(command *cobra.Command) error {
	var valid bool
	o.Claim, valid = migrate.ParseName(o.claim)
	switch {
	case !slices.Contains([]format{asText, asJSON, asYAML}, format(o.output)):
		return fmt.Errorf("--output %q is not a format; write text, json or yaml", o.output)
	case command.Flag("namespace").Changed:
		return errors.New("a migration covers every namespace; drop --namespace, and place the claim with --claim")
	case o.claim != "" && (!valid || len(validation.IsDNS1123Label(o.Claim.Name)) > 0):
		return fmt.Errorf("--claim %q cannot name a claim; write NAMESPACE/NAME, each a DNS label", o.claim)
	case o.IngressClass != "" && len(validation.IsDNS1123Subdomain(o.IngressClass)) > 0:
		return fmt.Errorf("--ingress-class %q cannot name an IngressClass; write one such as nginx", o.IngressClass)
	case len(validation.IsDNS1123Subdomain(o.ClusterDomain)) > 0:
		return fmt.Errorf("--cluster-domain %q is not a DNS name; write one such as cluster.local", o.ClusterDomain)
	}
	return nil
}

// parseAddresses parses --address and --trusted-proxies.
func (o *migrateOptions) parseAddresses() error {
	if o.NewAddress && len(o.addresses) > 0 {
		return errors.New("--address and --new-address cannot be used together; give only one of them")
	}
	for _, text := range o.addresses {
		address, err := ipam.ParseAddress(text)
		if err != nil {
			return fmt.Errorf("--address %q is not an address; write one such as 10.20.0.80", text)
		}
		if slices.ContainsFunc(o.Addresses, func(other netip.Addr) bool { return other.Is4() == address.Is4() }) {
			return fmt.Errorf("--address %s is a second address of the same IP family; give at most one IPv4 and one IPv6 address", address)
		}
		o.Addresses = append(o.Addresses, address)
	}
	for _, text := range o.trusted {
		network, err := routing.ParseNetwork(text)
		if err != nil {
			return fmt.Errorf("--trusted-proxies has %q, which is %w", text, err)
		}
		o.TrustedProxies = append(o.TrustedProxies, network)
	}
	return nil
}

// parseArguments collects the flags that override the controller's arguments.
func (o *migrateOptions) parseArguments(command *cobra.Command) error {
	o.Arguments = map[string]string{}
	objectFlags, booleanFlags := controllerFlags()
	// --annotations-prefix is no boolean. It is added only so that the loop below copies it, and only the map's keys are
	// used.
	booleanFlags[migrate.ArgPrefix] = ""
	for _, names := range []map[string]string{objectFlags, booleanFlags} {
		for name := range names {
			if flag := command.Flag(name); flag.Changed {
				o.Arguments[name] = flag.Value.String()
			}
		}
	}
	for name := range objectFlags {
		if _, valid := migrate.ParseName(o.Arguments[name]); !valid && o.Arguments[name] != "" {
			return fmt.Errorf("--%s %q names no object; write NAMESPACE/NAME", name, o.Arguments[name])
		}
	}
	return nil
}

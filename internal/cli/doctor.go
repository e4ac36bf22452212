package cli

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/inspect/doctor"
)

// doctorFlags holds the flags of `berth doctor` that still need parsing.
type doctorFlags struct {
	plan                             bool
	dnsServer                        string
	lans, services, pods, pools, dns []string
}

func doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Find what is wrong between clients and pods",
		Long: `Check the cluster's ranges, nodes, load balancers, routes, endpoints, host names
and certificates. Each finding has its evidence and a remedy, and likely causes
come first. It changes nothing, and probes only the cluster's own nodes and pods.

With -n, or with rights to only one namespace, it checks that namespace's Ingresses and routes.
Before Berth is installed it runs the checks that need no Berth. With --plan it
needs no cluster: it compares the ranges given, and proposes ones that do not clash.

It exits with 1 if it finds anything.`,
		Example: `  berth doctor
  berth doctor --pool 192.168.1.200-192.168.1.220
  berth doctor --dns-server 192.168.1.1:53 --skip NodeOnDHCP -o json
  berth doctor --plan --lan 10.96.4.0/22 --service-cidr 10.96.0.0/12 --pod-cidr 10.244.0.0/16`,
		Args: cobra.NoArgs,
	}
	var rawFlags doctorFlags
	var options doctor.Options
	target := addClusterFlags(command)
	output := addOutputFlag(command)
	flags := command.Flags()
	flags.StringVar(&rawFlags.dnsServer, "dns-server", "", "`ADDR:PORT` to ask for host names; default: the system's resolver")
	flags.StringSliceVar(&options.Skip, "skip", nil, "`CHECK`s to leave out, separated by commas")
	flags.DurationVar(&options.Timeout, "timeout", doctor.DefaultTimeout, "the most `TIME` to spend reading and probing")
	flags.StringSliceVar(&rawFlags.pools, "pool", nil, "`RANGE` of a planned pool to check; may be repeated")
	flags.BoolVar(&rawFlags.plan, "plan", false, "compare the ranges given, with no cluster")
	flags.StringSliceVar(&rawFlags.lans, "lan", nil, "with --plan, `CIDR` of a network that nodes are on or must reach; may be repeated")
	flags.StringSliceVar(&rawFlags.services, "service-cidr", nil, "with --plan, `CIDR` of the Services; may be repeated")
	flags.StringSliceVar(&rawFlags.pods, "pod-cidr", nil, "with --plan, `CIDR` of the pods; may be repeated")
	flags.StringSliceVar(&rawFlags.dns, "dns", nil, "with --plan, `ADDRESS` of a DNS server; may be repeated")
	flags.Lookup("namespace").Usage = "`NAME` of the only namespace to examine; default: the whole cluster if you may read it"
	completeFlag(command, "skip", doctor.Checks()...)
	command.MarkFlagsMutuallyExclusive("plan", "skip")
	command.MarkFlagsMutuallyExclusive("plan", "dns-server")
	command.RunE = func(command *cobra.Command, _ []string) error {
		layout, err := rawFlags.layout()
		if err != nil {
			return err
		}
		out := command.OutOrStdout()
		if rawFlags.plan {
			advice := doctor.Advise(layout)
			return printResult(out, *output, advice, func() { printDoctorText(out, advice.Report) }, len(advice.Findings) > 0)
		}
		if err := rawFlags.fillOptions(&options); err != nil {
			return err
		}
		config, err := target.config()
		if err != nil {
			return failure{fmt.Errorf("%w; to compare ranges without a cluster, use --plan", err)}
		}
		options.BerthNamespace = target.berthNamespace
		options.Pools = layout.Pools
		progressLine := newProgress(command)
		if isTerminal(command.ErrOrStderr()) {
			progressLine.show("examining the cluster at " + config.Host)
		}
		examine := target.examine
		if flags.Changed("namespace") {
			examine = target.examineNamespace
		}
		report, err := examine(command.Context(), options)
		progressLine.done()
		if err != nil {
			return failure{err}
		}
		return printResult(out, *output, report, func() { printDoctorText(out, report) }, len(report.Findings) > 0)
	}
	return command
}

// fillOptions validates --skip and --timeout, and parses --dns-server into the options.
func (f doctorFlags) fillOptions(options *doctor.Options) error {
	for _, check := range options.Skip {
		if !slices.Contains(doctor.Checks(), check) {
			return fmt.Errorf("--skip: there is no check %q; choose from %s", check, strings.Join(doctor.Checks(), ", "))
		}
	}
	if options.Timeout <= 0 {
		return fmt.Errorf("--timeout %s is not positive; write a duration such as 30s", options.Timeout)
	}
	if f.dnsServer == "" {
		return nil
	}
	server, valid := parseDNSServer(f.dnsServer)
	if !valid {
		return fmt.Errorf("--dns-server: %q is not an address and port; write one such as 192.0.2.53:53", f.dnsServer)
	}
	options.DNSServer = server
	return nil
}

// layout parses the flags that give address ranges and DNS servers.
func (f doctorFlags) layout() (layout doctor.Layout, err error) {
	clusterRanges := len(f.services) + len(f.pods)
	switch {
	case !f.plan && clusterRanges+len(f.lans)+len(f.dns) > 0:
		return layout, errors.New("--lan, --service-cidr, --pod-cidr and --dns need --plan; add it, or remove them to use the cluster's values")
	case f.plan && clusterRanges+len(f.pools) == 0:
		return layout, errors.New("--plan has nothing to check; give --lan, and --service-cidr, --pod-cidr or --pool")
	}
	var failures []error
	cidrs := func(flag string, texts []string) (all []netip.Prefix) {
		for _, text := range texts {
			prefix, err := netip.ParsePrefix(text)
			if err != nil || prefix.Addr().Is4In6() {
				failures = append(failures, fmt.Errorf("--%s: %q is not a CIDR; write one such as 192.168.1.0/24", flag, text))
			}
			all = append(all, prefix.Masked())
		}
		return all
	}
	layout.LANs = cidrs("lan", f.lans)
	layout.Services = cidrs("service-cidr", f.services)
	layout.Pods = cidrs("pod-cidr", f.pods)
	for _, text := range f.pools {
		span, err := ipam.ParseRange(text)
		if err != nil {
			return layout, fmt.Errorf("--pool: %w", err)
		}
		layout.Pools = append(layout.Pools, doctor.AddressRange{Text: text, Range: span})
	}
	for _, text := range f.dns {
		server, err := ipam.ParseAddress(text)
		if err != nil {
			return layout, fmt.Errorf("--dns: %w", err)
		}
		layout.DNS = append(layout.DNS, server)
	}
	return layout, errors.Join(failures...)
}

// printDoctorText prints each finding with its evidence and remedy, then what was not checked, and last the
// totals.
func printDoctorText(out io.Writer, report doctor.Report) {
	problems := 0
	for i, finding := range report.Findings {
		shade := yellow
		if finding.Severity == doctor.Problem {
			shade = red
			problems++
		}
		if i >= maxPrintedProblems {
			continue // The finding still counts in the totals.
		}
		severity := shade.paint(out, string(finding.Severity))
		fmt.Fprintf(out, "%s %s: %s\n  %s\n", severity, finding.Check, printable(finding.Object), printable(finding.Summary))
		for _, fact := range finding.Evidence {
			fmt.Fprintln(out, "  -", printable(fact))
		}
		lead := "  Remedy: "
		for line := range strings.Lines(finding.Remedy) {
			fmt.Fprintln(out, lead+printable(strings.TrimSuffix(line, "\n")))
			lead = "    "
		}
		fmt.Fprintln(out)
	}
	if omitted := len(report.Findings) - maxPrintedProblems; omitted > 0 {
		fmt.Fprintf(out, "%s\n\n", andMore(omitted))
	}
	if len(report.NotChecked) > 0 {
		fmt.Fprintln(out, "Not checked:")
		for _, line := range report.NotChecked {
			fmt.Fprintln(out, "  -", printable(line))
		}
		fmt.Fprintln(out)
	}
	if len(report.Findings) == 0 {
		fmt.Fprintln(out, green.paint(out, "Nothing found."))
	} else {
		fmt.Fprintf(out, "Problems: %d. Warnings: %d.\n", problems, len(report.Findings)-problems)
	}
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/inspect/explain"
	"github.com/berth-lb/berth/internal/inspect/explain/hops"
)

// explainOptions holds the flags of `berth explain`.
type explainOptions struct {
	explain.Query
	dnsServer string
	probe     bool
}

func explainCommand() *cobra.Command {
	var options explainOptions
	command := &cobra.Command{
		Use:   "explain URL",
		Short: "Show how a request would be routed, and why other rules do not match",
		Long: `Show the load balancer, listener, certificate, rule, filters and endpoints that a request for the URL
would meet, the answer to expect, and the rules that nearly matched. With --probe it tries each hop
and names the first that fails.

With rights to only one namespace, it explains that namespace's routes, on whichever load balancer serves them.
It exits with 1 if the request would reach neither a backend nor a redirect, if the proxies have seen that it
fails, or if a hop fails.`,
		Example: `  berth explain https://shop.example.com/cart --probe
  berth explain http://10.20.0.200/admin --header 'Host: shop.example.com' --from 10.30.0.7
  berth explain 'https://shop.example.com/api?v=2' -X POST -H 'X-Canary: yes'
  berth explain http://shop.example.com:8080/ -f examples/standalone`,
		Args:              oneArgument("a URL, such as https://shop.example.com/cart"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	objectSource := addSourceFlags(command)
	output := addOutputFlag(command)
	flags := command.Flags()
	flags.StringVar(&options.Claim, "claim", "", "ask only the load balancer of this `NAMESPACE/NAME`, or gateway/NAMESPACE/NAME")
	flags.StringVarP(&options.Method, "method", "X", http.MethodGet, "the request's `METHOD`")
	flags.StringArrayVarP(&options.Headers, "header", "H", nil,
		"a `HEADER` of the request, as 'NAME: VALUE'; give Host if the URL has an IP address; may be repeated")
	flags.StringVar(&options.From, "from", "", "the client's `ADDRESS`, for source ranges; default: an address that the ranges allow")
	flags.BoolVar(&options.probe, "probe", false, "try each hop from this machine, and send one GET")
	flags.StringVar(&options.dnsServer, "dns-server", "",
		"have --probe ask the DNS server at `ADDRESS[:PORT]`; default: the system's resolver")
	command.RunE = func(command *cobra.Command, args []string) error {
		options.URL = args[0]
		request, err := options.Request()
		if err != nil {
			return err
		}
		server, err := options.parseServer()
		if err != nil {
			return err
		}
		if options.Claim != "" {
			owner, isGateway := objectSource.ownerKey(options.Claim)
			options.Claim = owner.String()
			if isGateway {
				options.Claim = "gateway/" + options.Claim
			}
		}
		report, in, prober, err := explainFrom(command, objectSource, options.Query)
		if err != nil {
			return err
		}
		if options.probe {
			prober.Lookup = hops.LookupAt(server)
			probeHops(command, prober, in, &report, request)
		}
		out := command.OutOrStdout()
		return printResult(out, *output, report, func() {
			printExplanation(out, report, in)
			noteUnreadTraffic(command.ErrOrStderr(), report.TrafficUnread)
		}, !report.OK)
	}
	return command
}

// explainFrom explains a request from files or from the whole cluster. If the user may not read the cluster, it asks the
// operator about the command's namespace, and returns an empty explain.Input. The returned prober can try the hops with the
// user's rights.
func explainFrom(
	command *cobra.Command, from *source, query explain.Query,
) (report explain.Report, in explain.Input, prober hops.Prober, err error) {
	ctx := command.Context()
	read, err := from.read(command)
	if apierrors.IsForbidden(err) {
		report, err = explainForTeam(ctx, from.cluster, query)
		return report, in, hops.Prober{ForTeam: true}, asFailure(err)
	}
	if err != nil {
		return report, in, prober, err
	}
	in = explain.NewInput(read.Snapshot, read.Resolution, nil, time.Now())
	in.Files = len(from.paths) > 0
	prober.Pods = read.Pods
	whyUnread := ""
	if !in.Files {
		in.Traffic, whyUnread = from.readTraffic(ctx, read)
		config, err := from.config()
		if err != nil {
			return report, in, prober, failure{err}
		}
		apiProber, err := probe.New(config)
		if err != nil {
			return report, in, prober, failure{err}
		}
		prober.Reach = apiProber.Reach
	}
	report, err = query.Explain(in)
	report.TrafficUnread = whyUnread
	return report, in, prober, asFailure(err)
}

func explainForTeam(ctx context.Context, c *cluster, query explain.Query) (explain.Report, error) {
	teamClient, err := c.teamClient(c.namespace())
	if err != nil {
		return explain.Report{}, err
	}
	return teamClient.Explain(ctx, query)
}

// parseServer returns the address of --dns-server, or the zero value if it was not given.
func (o explainOptions) parseServer() (server netip.AddrPort, err error) {
	if o.dnsServer == "" {
		return server, nil
	}
	if !o.probe {
		return server, errors.New("--dns-server needs --probe; add --probe, or remove --dns-server")
	}
	server, valid := parseDNSServer(o.dnsServer)
	if !valid {
		return server, fmt.Errorf("--dns-server %q is not an address; write one such as 10.20.0.1:53", o.dnsServer)
	}
	return server, nil
}

// probeHops tries each hop of the request for every load balancer in the report, and adds the results to the report. A
// hop is one step of the path, such as DNS or the TLS handshake.
func probeHops(command *cobra.Command, prober hops.Prober, in explain.Input, report *explain.Report, request explain.Request) {
	progress := newProgress(command)
	defer progress.done()
	prober.Progress = func(hop string) { progress.show("probing: " + hop) }
	for i := range report.LoadBalancers {
		balancer := &report.LoadBalancers[i]
		balancer.Hops = prober.Probe(command.Context(), in.FindClaim(balancer.Claim), balancer, request)
		report.OK = report.OK && balancer.FirstFailure() == nil
	}
}

// parseDNSServer parses ADDRESS or ADDRESS:PORT. The default port is 53.
func parseDNSServer(text string) (server netip.AddrPort, valid bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(address, 53), true
	}
	server, err := netip.ParseAddrPort(text)
	return server, err == nil && server.Port() != 0
}

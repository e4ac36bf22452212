package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/inspect/explain"
	"github.com/berth-lb/berth/internal/inspect/explain/hops"
	"github.com/berth-lb/berth/internal/routing/message"
)

// explainOptions holds the flags of `berth explain`.
type explainOptions struct {
	claim, method, from, dnsServer string
	headers                        []string
	probe                          bool
}

func explainCommand() *cobra.Command {
	var options explainOptions
	command := &cobra.Command{
		Use:   "explain URL",
		Short: "Show how a request would be routed, and why other rules do not match",
		Long: `Show the load balancer, listener, certificate, rule, filters and endpoints that a request for the URL
would meet, the answer to expect, and the rules that nearly matched. With --probe it tries each hop
and names the first that fails.

It exits with 1 if the request would reach neither a backend nor a redirect, or if a hop fails.`,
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
	flags.StringVar(&options.claim, "claim", "", "ask only the load balancer of this `NAMESPACE/NAME`, or gateway/NAMESPACE/NAME")
	flags.StringVarP(&options.method, "method", "X", http.MethodGet, "the request's `METHOD`")
	flags.StringArrayVarP(&options.headers, "header", "H", nil,
		"a `HEADER` of the request, as 'NAME: VALUE'; give Host if the URL has an IP address; may be repeated")
	flags.StringVar(&options.from, "from", "", "the client's `ADDRESS`, for source ranges; default: an address that the ranges allow")
	flags.BoolVar(&options.probe, "probe", false, "try each hop from this machine, and send one GET")
	flags.StringVar(&options.dnsServer, "dns-server", "",
		"have --probe ask the DNS server at `ADDRESS[:PORT]`; default: the system's resolver")
	command.RunE = func(command *cobra.Command, args []string) error {
		request, server, err := options.parse(args[0])
		if err != nil {
			return err
		}
		read, err := objectSource.read(command)
		if err != nil {
			return err
		}
		in := explainInput(read)
		in.Files = len(objectSource.paths) > 0
		var only *plan.Claim
		if options.claim != "" {
			owner, isGateway := objectSource.ownerKey(options.claim)
			key := owner.String()
			if isGateway {
				key = "gateway/" + key
			}
			only = in.FindClaim(key)
			if only == nil {
				return failure{fmt.Errorf("there is no claim %q; write --claim NAMESPACE/NAME, or gateway/NAMESPACE/NAME", key)}
			}
		}
		report := explain.Explain(in, request, only)
		if options.probe {
			if err := probeHops(command, objectSource, read, &report, request, server); err != nil {
				return failure{err}
			}
		}
		out := command.OutOrStdout()
		return printResult(out, *output, report, func() { printExplanation(out, report) }, !report.OK)
	}
	return command
}

func explainInput(read resolved) explain.Input {
	return explain.Input{
		Plan:       read.Plan,
		Routes:     read.Routes,
		Gateways:   read.Gateways,
		GatewayAPI: read.GatewayAPI,
		Ingresses:  read.Ingresses,
		Services:   read.Services,
		Endpoints:  endpoints.NewIndex(read.EndpointSlices),
	}
}

// parse builds the request to explain from the URL and the flags. It also returns the address of --dns-server, if
// given.
func (o explainOptions) parse(url string) (request explain.Request, server netip.AddrPort, err error) {
	var host string
	var header message.Header
	for _, text := range o.headers {
		name, value, found := strings.Cut(text, ":")
		value = strings.TrimSpace(value)
		switch isHost := strings.EqualFold(name, "Host"); {
		case !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return request, server, fmt.Errorf("--header %q is not a header; write one such as 'Accept: text/html'", text)
		case isHost && (value == "" || host != ""):
			return request, server, fmt.Errorf("--header %q: a request has one host; write 'Host: shop.example.com' once", text)
		case isHost:
			host = value
		default:
			header.Add(name, value)
		}
	}
	request, err = explain.ParseRequest(url, host)
	if err != nil {
		return request, server, err
	}
	request, err = request.WithMethodAndHeader(o.method, header)
	if err != nil {
		return request, server, err
	}
	if o.from != "" {
		client, err := netip.ParseAddr(o.from)
		if err != nil {
			return request, server, fmt.Errorf("--from %q is not an address; write one such as 10.20.0.7", o.from)
		}
		request.Client = client.Unmap().WithZone("")
	}
	if o.dnsServer == "" {
		return request, server, nil
	}
	if !o.probe {
		return request, server, errors.New("--dns-server needs --probe; add --probe, or remove --dns-server")
	}
	server, valid := parseDNSServer(o.dnsServer)
	if !valid {
		return request, server, fmt.Errorf("--dns-server %q is not an address; write one such as 10.20.0.1:53", o.dnsServer)
	}
	return request, server, nil
}

// probeHops tries each hop of the request for every load balancer in the report, and adds the results to the report. A
// hop is one step of the path, such as DNS or the TLS handshake.
func probeHops(
	command *cobra.Command, objectSource *source, read resolved, report *explain.Report, request explain.Request, server netip.AddrPort,
) error {
	progress := newProgress(command)
	defer progress.done()
	hopProber := hops.Prober{
		Lookup:   hops.LookupAt(server),
		Pods:     read.Pods,
		Progress: func(hop string) { progress.show("probing: " + hop) },
	}
	if len(objectSource.paths) == 0 {
		config, err := objectSource.config()
		if err != nil {
			return err
		}
		apiProber, err := probe.New(config)
		if err != nil {
			return err
		}
		hopProber.Reach = apiProber.Reach
	}
	for i := range report.LoadBalancers {
		balancer := &report.LoadBalancers[i]
		balancer.Hops = hopProber.Probe(command.Context(), explainInput(read).FindClaim(balancer.Claim), balancer, request)
		report.OK = report.OK && balancer.FirstFailure() == nil
	}
	return nil
}

// parseDNSServer parses ADDRESS or ADDRESS:PORT. The default port is 53.
func parseDNSServer(text string) (server netip.AddrPort, valid bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(address, 53), true
	}
	server, err := netip.ParseAddrPort(text)
	return server, err == nil && server.Port() != 0
}

package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/inspect/explain"
)

// maxNearMisses is how many near misses are printed, so that a large route table does not bury the answer. A near miss is
// a rule that almost took the request.
const maxNearMisses = 12

// explainPrinter prints the text output of `berth explain`, as lines with a label and a value.
type explainPrinter struct {
	out io.Writer
	// isOfFiles is true if the report is about manifest files, of which no proxy has seen anything.
	isOfFiles bool
}

func (p explainPrinter) line(label, text string) { p.colouredLine("", label, text) }

func (p explainPrinter) colouredLine(c colour, label, text string) {
	fmt.Fprintf(p.out, "  %-12s %s\n", label, c.paint(p.out, printable(text)))
}

func printExplanation(out io.Writer, report explain.Report, in explain.Input) {
	p := explainPrinter{out: out, isOfFiles: in.Files}
	fmt.Fprintln(out, report.Method, printable(report.URL))
	if report.Problem != "" {
		p.colouredLine(red, "answer", report.Problem)
	}
	for _, balancer := range report.LoadBalancers {
		fmt.Fprintf(out, "\n%s at %s\n", printable(balancer.Title), printable(cmp.Or(strings.Join(balancer.Addresses, ", "), "no address")))
		p.printRequestPath(balancer)
		p.printNearMisses(balancer.NearMisses)
		p.printHops(balancer)
	}
	if len(report.NearMisses) > 0 {
		fmt.Fprintln(out, "\nelsewhere")
		p.printNearMisses(report.NearMisses)
	}
}

// printRequestPath prints what the request meets in one load balancer, in order, from the listener to the answer.
func (p explainPrinter) printRequestPath(b explain.Balancer) {
	if b.Provider != "" && b.Provider != "builtin" {
		p.line("provider", b.Provider+"; this explanation follows the built-in proxy, so details may differ")
	}
	if l := b.Listener; l != nil {
		text := fmt.Sprintf("%s, %s on port %d", l.Name, l.Protocol, l.Port) + detail(", for ", l.Host)
		if l.Source != "" {
			text += " (" + l.Source + ")"
		}
		if l.ProxyProtocol {
			text += ", after a PROXY header"
		}
		p.line("listener", text)
	}
	if c := b.Certificate; c != nil {
		text := c.Name
		if c.Default {
			text += " (the default)"
		}
		if !c.NotAfter.IsZero() {
			text += ", expiry date " + c.NotAfter.Format(time.DateOnly)
		}
		if !c.Covers {
			text += "; it does not cover the host, so clients will distrust it"
		}
		p.line("certificate", text)
	}
	if b.Rule != nil {
		p.line("rule", b.Rule.Match+" ("+b.Rule.Source+")")
	}
	for _, filter := range b.Filters {
		if filter.Effect == filter.Filter {
			p.line("filter", filter.Filter)
		} else {
			p.line("filter", filter.Filter+": "+filter.Effect)
		}
	}
	for _, backend := range b.Backends {
		p.printBackend(backend, len(b.Backends) > 1)
	}
	p.printAnswer(b)
	for i, fault := range b.Faults {
		if i == maxPrintedDetails {
			p.line("fault", andMore(len(b.Faults)-i))
			break
		}
		p.colouredLine(yellow, "fault", fault.Source+": "+fault.Reason+": "+fault.Message)
	}
}

// printAnswer prints what the routes would do with the request, and then whether the proxies have seen that work.
func (p explainPrinter) printAnswer(b explain.Balancer) {
	p.colouredLine(colourOf(b.Health), "answer", b.Answer.Summary)
	switch {
	case b.Cause != nil:
		p.colouredLine(colourOf(b.Health), "health", b.Health.Words()+": "+b.Cause.Message)
	case b.Answer.OK() && !p.isOfFiles:
		p.colouredLine(colourOf(b.Health), "health", b.Health.Words())
	}
	if b.Traffic != nil {
		p.line("traffic", b.Traffic.String())
	}
}

func (p explainPrinter) printBackend(backend explain.Backend, showWeight bool) {
	if showWeight {
		backend.Name += fmt.Sprint(", weight ", backend.Weight)
	}
	p.line("backend", backend.Name)
	if backend.External != "" {
		p.line("endpoint", backend.External+", which the proxy resolves")
	}
	for i, endpoint := range backend.Endpoints {
		if i == maxPrintedDetails {
			p.line("endpoint", andMore(len(backend.Endpoints)-i))
			break
		}
		state := "not ready"
		if endpoint.Cause != "" {
			state = "failing: " + endpoint.Cause
		} else if endpoint.Ready {
			state = "ready"
		} else if endpoint.LastResort {
			state = "last resort"
		}
		p.line("endpoint", endpoint.Address+detail(", pod ", endpoint.Pod)+detail(", node ", endpoint.Node)+", "+state)
	}
}

func (p explainPrinter) printNearMisses(misses []explain.NearMiss) {
	for i, miss := range misses {
		if i == maxNearMisses {
			p.line("near miss", andMore(len(misses)-i))
			return
		}
		p.line("near miss", miss.Match+" ("+miss.Source+"): "+miss.Why)
	}
}

// printHops prints the result of each probed hop, and the remedy for each hop that failed.
func (p explainPrinter) printHops(b explain.Balancer) {
	colours := map[explain.Result]colour{explain.Passed: green, explain.Failed: red, explain.NotTried: yellow}
	for _, hop := range b.Hops {
		p.colouredLine(colours[hop.Result], "hop", fmt.Sprintf("%s %s: %s", hop.Name, hop.Result, hop.Evidence))
	}
	label := "fails at"
	for _, hop := range b.Hops {
		if hop.Result == explain.Failed {
			p.colouredLine(red, label, hop.Name)
			p.line("remedy", hop.Remedy)
			label = "and at"
		}
	}
}

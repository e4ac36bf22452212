package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/inspect/explain"
)

// explainMostMisses keeps a large table from burying the answer.
const explainMostMisses = 12

type explainPrinter struct{ out io.Writer }

func (p explainPrinter) line(label, text string) {
	fmt.Fprintf(p.out, "  %-12s %s\n", label, printable(text))
}

func (p explainPrinter) painted(c colour, label, text string) {
	fmt.Fprintf(p.out, "  %-12s %s\n", label, c.paint(p.out, printable(text)))
}

func printExplanation(out io.Writer, report explain.Report) {
	p := explainPrinter{out}
	fmt.Fprintln(out, report.Method, printable(report.URL))
	if report.Problem != "" {
		p.painted(red, "answer", report.Problem)
	}
	for _, balancer := range report.LoadBalancers {
		fmt.Fprintf(out, "\n%s at %s\n", printable(balancer.Title), printable(cmp.Or(strings.Join(balancer.Addresses, ", "), "no address")))
		p.way(balancer)
		p.misses(balancer.NearMisses)
		p.hops(balancer)
	}
	if len(report.NearMisses) > 0 {
		fmt.Fprintln(out, "\nelsewhere")
		p.misses(report.NearMisses)
	}
}

func (p explainPrinter) way(b explain.Balancer) {
	if b.Provider != "" && b.Provider != "builtin" {
		p.line("provider", b.Provider+"; the answer is the built-in proxy's, and may differ in detail")
	}
	if l := b.Listener; l != nil {
		text := fmt.Sprintf("%s, %s on port %d", l.Name, l.Protocol, l.Port)
		if l.Host != "" {
			text += ", for " + l.Host
		}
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
			text += ", valid until " + c.NotAfter.Format(time.DateOnly)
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
		p.backend(backend, len(b.Backends) > 1)
	}
	if b.Answer.OK() {
		p.painted(green, "answer", b.Answer.Summary)
	} else {
		p.painted(red, "answer", b.Answer.Summary)
	}
	for _, fault := range b.Faults {
		p.painted(yellow, "fault", fault.Source+": "+fault.Reason+": "+fault.Message)
	}
}

func (p explainPrinter) backend(backend explain.Backend, weighted bool) {
	if weighted {
		backend.Name += fmt.Sprint(", weight ", backend.Weight)
	}
	p.line("backend", backend.Name)
	if backend.External != "" {
		p.line("endpoint", backend.External+", which the proxy resolves")
	}
	for _, endpoint := range backend.Endpoints {
		parts := []string{endpoint.Address}
		if endpoint.Pod != "" {
			parts = append(parts, "pod "+endpoint.Pod)
		}
		if endpoint.Node != "" {
			parts = append(parts, "node "+endpoint.Node)
		}
		state := "not ready"
		if endpoint.Ready {
			state = "ready"
		} else if endpoint.LastResort {
			state = "last resort"
		}
		p.line("endpoint", strings.Join(append(parts, state), ", "))
	}
}

func (p explainPrinter) misses(misses []explain.Miss) {
	for i, miss := range misses {
		if i == explainMostMisses {
			p.line("near miss", fmt.Sprintf("and %d more; -o json lists all", len(misses)-i))
			return
		}
		p.line("near miss", miss.Match+" ("+miss.Source+"): "+miss.Why)
	}
}

func (p explainPrinter) hops(b explain.Balancer) {
	colours := map[explain.Result]colour{explain.Passed: green, explain.Failed: red, explain.NotTried: yellow}
	for _, hop := range b.Hops {
		p.painted(colours[hop.Result], "hop", fmt.Sprintf("%s %s: %s", hop.Name, hop.Result, hop.Evidence))
	}
	if hop := b.FirstFailure(); hop != nil {
		p.painted(red, "fails at", hop.Name)
		p.line("remedy", hop.Remedy)
	}
}

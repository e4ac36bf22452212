package standalone

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// Printer writes a status as lines, and after the first only what has changed.
type Printer struct {
	out     io.Writer
	last    Status
	started bool
}

// NewPrinter returns a Printer that writes to out.
func NewPrinter(out io.Writer) *Printer { return &Printer{out: out} }

// Print writes what differs from the last status.
func (p *Printer) Print(status Status) {
	p.files(status)
	p.findings(status)
	p.claims(status)
	p.last, p.started = status, true
}

func (p *Printer) line(format string, values ...any) { fmt.Fprintf(p.out, format+"\n", values...) }

func (p *Printer) files(status Status) {
	if !p.started {
		p.line("found %s; following edits", Count(len(status.Files), "file"))
		return
	}
	before := map[string]manifest.File{}
	for _, file := range p.last.Files {
		before[file.Path] = file
	}
	for _, file := range status.Files {
		if file.Revision != before[file.Path].Revision {
			p.line("read %s", file.Path)
		}
		delete(before, file.Path)
	}
	for _, file := range p.last.Files {
		if _, gone := before[file.Path]; gone && file.Revision > 0 {
			p.line("removed %s", file.Path)
		}
	}
}

// identity leaves out the line, so that an edit above a problem does not report it again.
func (f Finding) identity() string { return f.owner() + "\n" + f.Message() }

func (f Finding) owner() string { return cmp.Or(f.Subject, f.At.File) }

func (p *Printer) findings(status Status) {
	before, now := map[string]bool{}, map[string]bool{}
	for _, finding := range p.last.Findings {
		before[finding.identity()] = true
	}
	// A problem that gives way to another is not mended.
	troubled := map[string]bool{}
	for _, finding := range status.Findings {
		// Each address of a claim has a proxy, and they may find the same.
		repeated := now[finding.identity()] && finding.Subject != ""
		now[finding.identity()] = true
		if !before[finding.identity()] && !repeated {
			p.line("%s", finding)
			troubled[finding.owner()] = troubled[finding.owner()] || !finding.Notice
		}
	}
	for _, file := range status.Files {
		switch {
		case !file.Broken || !troubled[file.Path]:
		case file.Revision > 0 || slices.ContainsFunc(status.Files, func(inside manifest.File) bool {
			return inside.Revision > 0 && strings.HasPrefix(inside.Path, file.Path+string(filepath.Separator))
		}):
			p.line("keeping the last good version of %s", file.Path)
		default:
			p.line("leaving out %s until it is mended", file.Path)
		}
	}
	for _, finding := range p.last.Findings {
		if !finding.Notice && !now[finding.identity()] && !troubled[finding.owner()] {
			p.line("mended: %s (was: %s)", finding.place(), finding.Cause)
			now[finding.identity()] = finding.Subject != ""
		}
	}
}

func (p *Printer) claims(status Status) {
	before := map[string]string{}
	for _, claim := range p.last.Claims {
		before[claim.Title] = claim.state()
	}
	for _, claim := range status.Claims {
		if state := claim.state(); state != before[claim.Title] {
			p.line("%s: %s", claim.Title, state)
		}
		delete(before, claim.Title)
	}
	for _, claim := range p.last.Claims {
		if _, gone := before[claim.Title]; gone {
			p.line("%s: removed", claim.Title)
		}
	}
	if len(status.Claims) == 0 && (!p.started || len(p.last.Claims) > 0) {
		p.line("no claim to serve; add a LoadBalancerClaim or a Gateway")
	}
}

func (c Claim) state() string {
	switch {
	case len(c.URLs) > 0:
		var urls []string
		for _, url := range c.URLs {
			urls = append(urls, url.String())
		}
		routes := " " + Count(len(c.Table.Routes), "route")
		if !slices.ContainsFunc(c.URLs, func(u URL) bool { return u.Protocol == routing.HTTP || u.Protocol == routing.HTTPS }) {
			routes = ""
		}
		shared := ""
		if len(c.Gateways) > 0 {
			shared = ", shared with " + strings.Join(c.Gateways, ", ")
		}
		return fmt.Sprintf("serving%s on %s%s", routes, strings.Join(urls, " "), shared)
	case len(c.Elsewhere) > 0:
		return "standing by; " + strings.Join(c.Elsewhere, ", ")
	case c.Waiting:
		return "waiting"
	}
	return "stalled"
}

// Count writes a number with its noun, as in "2 routes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

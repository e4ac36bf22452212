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

// This file prints the difference between one Status and the next. A finding is a problem or a notice. A long list of
// findings is cut off (cutoff.go), and the rest is printed later. A finding's identity is the text by which it is
// recognised in the next status.

// Printer writes the output of `berth run`. After the first status, it prints only what has changed.
type Printer struct {
	out     io.Writer
	last    Status
	started bool
	// unprinted has the identities of the current findings that were cut off, and so have not been printed yet.
	unprinted map[string]bool
}

// NewPrinter returns a Printer that writes to out.
func NewPrinter(out io.Writer) *Printer { return &Printer{out: out} }

// Print writes what differs from the last status.
func (p *Printer) Print(status Status) {
	p.printFileChanges(status)
	withNewProblems := p.printNewFindings(status)
	p.printBrokenFiles(status, withNewProblems)
	p.printFixed(status, withNewProblems)
	p.printClaimChanges(status)
	p.last = status
	p.started = true
}

func (p *Printer) printLine(format string, values ...any) { fmt.Fprintf(p.out, format+"\n", values...) }

// printFileChanges prints the files that were read or removed. For the first status, it only counts the files.
func (p *Printer) printFileChanges(status Status) {
	if !p.started {
		p.printLine("found %s; following edits", Count(len(status.Files), "file"))
		return
	}
	before := map[string]manifest.File{}
	for _, file := range p.last.Files {
		before[file.Path] = file
	}
	var lines []string
	for _, file := range status.Files {
		if file.Revision != before[file.Path].Revision {
			lines = append(lines, "read "+file.Path)
		}
		delete(before, file.Path)
	}
	for _, file := range p.last.Files {
		if _, isGone := before[file.Path]; isGone && file.Revision > 0 { // At revision 0, the file was never served.
			lines = append(lines, "removed "+file.Path)
		}
	}
	PrintLines(p.out, lines, "changed file")
}

// identity recognises a finding from one status to the next. It does not include the line, so that an edit above a
// problem does not make the problem look new.
func (f Finding) identity() string { return f.subjectOrFile() + "\n" + f.Message() }

// subjectOrFile returns the object that a finding is about, or its file if it is about no object.
func (f Finding) subjectOrFile() string { return cmp.Or(f.Subject, f.At.File) }

func identitiesOf(findings []Finding) map[string]bool {
	identities := map[string]bool{}
	for _, finding := range findings {
		identities[finding.identity()] = true
	}
	return identities
}

// withoutRepeats keeps only the first of equal findings about one object. Each address of a claim has its own proxy,
// and those proxies may report the same thing. Equal findings about a file are all kept, since their lines differ.
func withoutRepeats(findings []Finding) []Finding {
	var kept []Finding
	seen := map[string]bool{}
	for _, finding := range findings {
		if finding.Subject == "" || !seen[finding.identity()] {
			kept = append(kept, finding)
		}
		seen[finding.identity()] = true
	}
	return kept
}

// printNewFindings prints the findings that the last status did not have. It returns the objects and files that have a
// new problem. Findings that were cut off earlier are printed once their file has fewer findings than before.
func (p *Printer) printNewFindings(status Status) (withNewProblems map[string]bool) {
	fixedPerFile := map[string]int{}
	for _, finding := range p.last.Findings {
		fixedPerFile[finding.At.File]++
	}
	for _, finding := range status.Findings {
		fixedPerFile[finding.At.File]--
	}

	before := identitiesOf(p.last.Findings)
	withNewProblems = map[string]bool{}
	var added, printNow, printLater []Finding
	for _, finding := range withoutRepeats(status.Findings) {
		isUnprinted := p.unprinted[finding.identity()]
		switch {
		case !before[finding.identity()]:
			added = append(added, finding)
			if !finding.Notice {
				withNewProblems[finding.subjectOrFile()] = true
			}
		case isUnprinted && fixedPerFile[finding.At.File] > 0:
			printNow = append(printNow, finding)
		case isUnprinted:
			printLater = append(printLater, finding)
		}
	}
	omitted := printFindings(p.out, slices.Concat(added, printNow))
	p.unprinted = identitiesOf(slices.Concat(omitted, printLater))
	return withNewProblems
}

// printBrokenFiles says what is served in place of each broken file that has a new problem.
func (p *Printer) printBrokenFiles(status Status, withNewProblems map[string]bool) {
	var lines []string
	for _, file := range status.Files {
		if !file.Broken || !withNewProblems[file.Path] {
			continue
		}
		if hasGoodVersion(file, status.Files) {
			lines = append(lines, "keeping the last good version of "+file.Path)
		} else {
			lines = append(lines, "leaving out "+file.Path+" until it is fixed")
		}
	}
	PrintLines(p.out, lines, "broken file")
}

// hasGoodVersion reports whether a broken file was read successfully earlier. The entry may also be a folder that
// cannot be read. A folder has a good version if any file inside it has one.
func hasGoodVersion(broken manifest.File, all []manifest.File) bool {
	if broken.Revision > 0 {
		return true
	}
	return slices.ContainsFunc(all, func(file manifest.File) bool {
		return file.Revision > 0 && strings.HasPrefix(file.Path, broken.Path+string(filepath.Separator))
	})
}

// printFixed prints the problems that have gone.
// A problem does not count as fixed if the same object or file has a new problem.
func (p *Printer) printFixed(status Status, withNewProblems map[string]bool) {
	current := identitiesOf(status.Findings)
	var fixed []Finding
	for _, finding := range p.last.Findings {
		if !finding.Notice && !current[finding.identity()] && !withNewProblems[finding.subjectOrFile()] {
			fixed = append(fixed, finding)
		}
	}
	shown, omitted := cutOff(withoutRepeats(fixed))
	for _, finding := range shown {
		p.printLine("fixed: %s (the problem was: %s)", finding.location(), finding.Cause)
	}
	if len(omitted) > 0 {
		p.printLine("and %d more fixed", len(omitted))
	}
}

// printClaimChanges prints each claim that is new, is removed or has another state.
func (p *Printer) printClaimChanges(status Status) {
	before := map[string]string{}
	for _, claim := range p.last.Claims {
		before[claim.Title] = claim.stateText()
	}
	for _, claim := range status.Claims {
		if state := claim.stateText(); state != before[claim.Title] {
			p.printLine("%s: %s", claim.Title, state)
		}
		delete(before, claim.Title)
	}
	for _, claim := range p.last.Claims {
		if _, isGone := before[claim.Title]; isGone {
			p.printLine("%s: removed", claim.Title)
		}
	}
	if len(status.Claims) == 0 && (!p.started || len(p.last.Claims) > 0) {
		p.printLine("no claim to serve; add a LoadBalancerClaim or a Gateway")
	}
}

// stateText returns the text that follows the claim's title in the output.
func (c Claim) stateText() string {
	switch {
	case len(c.URLs) > 0:
		return c.servingText()
	case len(c.HeldByPeers) > 0:
		return "standing by; " + strings.Join(c.HeldByPeers, ", ")
	case c.Waiting:
		return "waiting"
	}
	return "stalled"
}

// servingText returns a text such as "serving 2 routes on http://127.0.0.1:80".
// Routes are counted only for a claim that has an HTTP or HTTPS listener.
func (c Claim) servingText() string {
	text := "serving"
	isHTTP := func(url URL) bool { return url.Protocol == routing.HTTP || url.Protocol == routing.HTTPS }
	if slices.ContainsFunc(c.URLs, isHTTP) {
		text += " " + Count(len(c.Table.Routes), "route")
	}
	text += " on"
	for _, url := range c.URLs {
		text += " " + url.String()
	}
	if len(c.Gateways) > 0 {
		text += ", shared with " + joinFirst(c.Gateways, ", ")
	}
	return text
}

// Package guides reads the commands and their output from a page of the manual, so that tests can run them.
// test/e2e runs them on the lab. CONTRIBUTING.md says how to write a page that can be run.
package guides

import (
	"regexp"
	"strings"
)

// Step is one shell block of a page.
type Step struct {
	// Line is where the block starts.
	Line     int
	Commands string
	// Output is the text block that directly follows the commands. It is empty if the page shows none.
	Output string
	// RunBy names another test that runs these commands. NotRun says why no test can. At most one is set.
	RunBy, NotRun string
	// CleansUp is set for the blocks under the heading "Clean up". Those run even after a failure.
	CleansUp bool
}

// Runs reports whether the page's own test runs the step.
func (s Step) Runs() bool { return s.RunBy == "" && s.NotRun == "" }

// Page is a tutorial or a guide.
type Page struct {
	Steps []Step
	// Alone is set for a page that changes the whole cluster, so that no other page may run beside it.
	Alone bool
}

// Read finds the steps of a page.
func Read(markdown string) Page {
	block := regexp.MustCompile("(?ms)^(?:<!-- run by: (\\w+) -->\n|<!-- not run: ([^\n]+) -->\n)?" +
		"```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?")
	cleanUp := strings.Index(markdown, "\n## Clean up\n")
	page := Page{Alone: strings.Contains(markdown, "<!-- run alone -->")}
	for _, at := range block.FindAllStringSubmatchIndex(markdown, -1) {
		group := func(n int) string {
			if at[2*n] < 0 {
				return ""
			}
			return markdown[at[2*n]:at[2*n+1]]
		}
		page.Steps = append(page.Steps, Step{
			Line:  1 + strings.Count(markdown[:at[0]], "\n"),
			RunBy: group(1), NotRun: group(2), Commands: group(3), Output: group(4),
			CleansUp: cleanUp >= 0 && at[0] > cleanUp,
		})
	}
	return page
}

// Namespaces lists the namespaces that the page's test creates.
func (p Page) Namespaces() []string {
	var names []string
	create := regexp.MustCompile(`kubectl create namespace ([a-z0-9-]+)`)
	for _, step := range p.Steps {
		if !step.Runs() {
			continue
		}
		for _, match := range create.FindAllStringSubmatch(step.Commands, -1) {
			names = append(names, match[1])
		}
	}
	return names
}

// OnLab replaces the manual's example networks with the lab's two LANs.
func OnLab(text string) string {
	return strings.NewReplacer("192.0.2.", "198.18.0.", "2001:db8::", "fd18::", "198.51.100.", "198.19.0.").Replace(text)
}

// Matches reports whether a command's output is what the page shows. A line "..." stands for any number of lines.
func Matches(shown, output string) bool {
	var pattern strings.Builder
	for line := range strings.Lines(normalise(shown)) {
		if line == "...\n" {
			pattern.WriteString(`(?:.*\n)*`)
		} else {
			pattern.WriteString(regexp.QuoteMeta(line))
		}
	}
	return regexp.MustCompile(`\A` + pattern.String() + `\z`).MatchString(normalise(output))
}

// normalise removes what differs from one run to the next: spacing, times, and the names and addresses that are chosen at run time.
func normalise(text string) string {
	varying := regexp.MustCompile(strings.Join([]string{
		`\b198\.18\.0\.1\d\d\b`,                 // an address of the pool lan
		`\b10\.(244|96)\.\d+\.\d+\b`,            // the IP of a pod or a Service
		`\bnode\d\b`,                            // a node
		`-[a-z0-9]{8,10}-[a-z0-9]{5}\b`,         // the end of a pod's name
		`\b\d{4}-\d\d-\d\d(T[\d:.]+Z)?\b`,       // a date
		`\b(\d+(\.\d+)?(ms|s|m|h|d))+\b( ago)?`, // an age
	}, "|"))
	var lines strings.Builder
	for line := range strings.Lines(varying.ReplaceAllString(text, "*")) {
		if words := strings.Fields(line); len(words) > 0 {
			lines.WriteString(strings.Join(words, " ") + "\n")
		}
	}
	return lines.String()
}

package capability

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-lb/berth/internal/routing/features"
)

// capabilityTable returns the Markdown tables for the manual, with a row for each feature and a column for each
// provider. The reason notImplemented is not printed, because the page's text explains a bare "no".
func capabilityTable() string {
	var table strings.Builder
	headings := map[features.Feature]string{
		// Each key is the first feature of a table.
		features.All()[0]:       "Feature",
		features.BeginsPaths:    "Required feature for annotations",
		features.BodyLimit:      "Optional feature for annotations",
		features.Conditions:     "Required feature for Gateways",
		features.CORSPolicies:   "Optional feature for Gateways",
		features.RedirectStatus: "Response detail for Gateways",
	}
	for _, feature := range features.All() {
		if heading, starts := headings[feature]; starts {
			fmt.Fprintf(&table, "\n| %s |", heading)
			for _, p := range All() {
				fmt.Fprintf(&table, " `%s` |", p.Name)
			}
			table.WriteString("\n|---|" + strings.Repeat("---|", len(All())) + "\n")
		}
		fmt.Fprintf(&table, "| %s%s |", strings.ToUpper(string(feature[:1])), feature[1:])
		for _, p := range All() {
			switch cause := p.Lacks[feature]; cause {
			case "":
				table.WriteString(" yes |")
			case notImplemented:
				table.WriteString(" **no** |")
			default:
				fmt.Fprintf(&table, " **no**: %s |", strings.ReplaceAll(cause, "|", `\|`))
			}
		}
		table.WriteByte('\n')
	}
	return table.String()
}

// tools/generate sets BERTH_PROVIDERS_PAGE to the file that the page should be written to.
func TestDocsHaveTheCapabilityTable(t *testing.T) {
	const begin, end = "<!-- capabilities -->\n", "<!-- /capabilities -->"
	page, err := os.ReadFile("../../../docs/reference/providers.md")
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(string(page), begin)
	table, after, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("docs/reference/providers.md has no place for the table; add the lines %s and %s", strings.TrimSpace(begin), end)
	}
	// Without the empty lines, Markdown may take a marker for a row.
	want := capabilityTable() + "\n"
	if path := os.Getenv("BERTH_PROVIDERS_PAGE"); path != "" {
		if err := os.WriteFile(path, []byte(before+begin+want+end+after), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want, table); diff != "" {
		t.Errorf("the table in docs/reference/providers.md is stale; run make generate (-want +got):\n%s", diff)
	}
}

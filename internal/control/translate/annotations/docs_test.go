package annotations

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// catalogueTable returns the Markdown table of all annotations, and the sentence that counts them.
func catalogueTable() string {
	var rows strings.Builder
	counts := map[Status]int{}
	older := 0
	for _, a := range Catalogue() {
		if canonicalName(a.Name) == a.Name {
			counts[a.Status]++
		} else {
			older++
		}
		fmt.Fprintf(&rows, "| `%s` | %s | %s |\n", a.Name, a.Status, a.Note)
	}
	return fmt.Sprintf("Of %d annotations, **%d are supported**, %d are safely ignored and %d are refused. "+
		"The %d older names in the table are not counted.\n\n"+
		"| Annotation | Status | Note |\n|---|---|---|\n%s",
		counts[Supported]+counts[NoEffect]+counts[Refused], counts[Supported], counts[NoEffect], counts[Refused], older, &rows)
}

// tools/generate sets BERTH_ANNOTATIONS_PAGE to the file that the page should be written to.
func TestDocsHaveTheCatalogue(t *testing.T) {
	const begin, end = "<!-- annotations -->\n", "<!-- /annotations -->"
	page, err := os.ReadFile("../../../../docs/reference/ingress-nginx.md")
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(string(page), begin)
	table, after, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("docs/reference/ingress-nginx.md has no place for the table; add the lines %s and %s", strings.TrimSpace(begin), end)
	}
	want := "\n" + catalogueTable() + "\n"
	if path := os.Getenv("BERTH_ANNOTATIONS_PAGE"); path != "" {
		if err := os.WriteFile(path, []byte(before+begin+want+end+after), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want, table); diff != "" {
		t.Errorf("the table in docs/reference/ingress-nginx.md is stale; run make generate (-want +got):\n%s", diff)
	}
}

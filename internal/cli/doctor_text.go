package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/berth-lb/berth/internal/inspect/doctor"
)

func printDoctorText(out io.Writer, report doctor.Report) {
	problems := 0
	for _, finding := range report.Findings {
		shade := yellow
		if finding.Severity == doctor.Problem {
			shade, problems = red, problems+1
		}
		fmt.Fprintf(out, "%s %s: %s\n  %s\n", shade.paint(out, string(finding.Severity)), finding.Check, printable(finding.Object), printable(finding.Summary))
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

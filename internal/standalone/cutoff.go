package standalone

import (
	"fmt"
	"io"
	"strings"
)

// One bad file can have thousands of mistakes, so every printed list of them has a limit and ends with a count.
const (
	// maxLines limits one list of findings or of files.
	maxLines = 100
	// maxFindingsPerFile keeps one file from filling the list and hiding the findings of other files.
	maxFindingsPerFile = 20
	// maxItemsInMessage limits a list of names or addresses inside one message.
	maxItemsInMessage = 10
)

// PrintFindings prints one line for each finding. It cuts a long list off, and then prints how many are omitted.
func PrintFindings(out io.Writer, findings []Finding) { printFindings(out, findings) }

// printFindings is PrintFindings, and also returns the findings that it omitted.
func printFindings(out io.Writer, findings []Finding) (omitted []Finding) {
	shown, omitted := cutOff(findings)
	for _, finding := range shown {
		fmt.Fprintln(out, finding)
	}
	var counts []string
	problems := countProblems(omitted)
	if problems > 0 {
		counts = append(counts, Count(problems, "more problem"))
	}
	if notices := len(omitted) - problems; notices > 0 {
		counts = append(counts, Count(notices, "more notice"))
	}
	if len(counts) > 0 {
		fmt.Fprintf(out, "and %s; fix those above to see the rest\n", strings.Join(counts, " and "))
	}
	return omitted
}

// cutOff splits findings into those to show and those to omit, and keeps their order.
// Problems are chosen before notices, so that notices never hide a problem.
func cutOff(findings []Finding) (shown, omitted []Finding) {
	chosenIndexes := map[int]bool{}
	chosenPerFile := map[string]int{}
	for _, choosingNotices := range []bool{false, true} {
		for i, finding := range findings {
			fits := len(chosenIndexes) < maxLines && chosenPerFile[finding.At.File] < maxFindingsPerFile
			if finding.Notice == choosingNotices && fits {
				chosenIndexes[i] = true
				chosenPerFile[finding.At.File]++
			}
		}
	}
	for i, finding := range findings {
		if chosenIndexes[i] {
			shown = append(shown, finding)
		} else {
			omitted = append(omitted, finding)
		}
	}
	return shown, omitted
}

// PrintLines prints a list of lines. It cuts a long list off, and counts the rest with the noun, as in "and 3 more files".
func PrintLines(out io.Writer, lines []string, noun string) {
	for _, line := range lines[:min(len(lines), maxLines)] {
		fmt.Fprintln(out, line)
	}
	if len(lines) > maxLines {
		fmt.Fprintln(out, "and", Count(len(lines)-maxLines, "more "+noun))
	}
}

// joinFirst joins items for a message. It cuts a long list off, and counts the rest.
func joinFirst(items []string, separator string) string {
	if len(items) <= maxItemsInMessage {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s (and %d more)", strings.Join(items[:maxItemsInMessage], separator), len(items)-maxItemsInMessage)
}

// Count returns a number with its noun in the singular or the plural, as in "1 route" or "2 routes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

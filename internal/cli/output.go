package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// format is the value of -o.
type format string

const (
	asText format = "text"
	asJSON format = "json"
)

func addOutputFlag(command *cobra.Command) *format {
	chosen := new(asText)
	command.Flags().VarP(chosen, "output", "o", "print as `FORMAT`: text or json")
	completeFlag(command, "output", "text", "json")
	return chosen
}

// completeFlag makes the shell offer the given values for a flag.
func completeFlag(command *cobra.Command, name string, values ...string) {
	// The call fails only for a flag that does not exist or already has a completion.
	_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// hideFlags leaves flags out of a command's help. They still work.
func hideFlags(command *cobra.Command, names ...string) {
	for _, name := range names {
		_ = command.Flags().MarkHidden(name) // The call fails only for a flag that does not exist.
	}
}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "string" }

func (f *format) Set(value string) error {
	*f = format(value)
	if *f != asText && *f != asJSON {
		return fmt.Errorf("write %s or %s", asText, asJSON)
	}
	return nil
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return asFailure(encoder.Encode(value))
}

// printResult prints a value as JSON, or calls printText if the format is text. If hasProblems is true, it returns
// errReported, which makes the exit code 1.
func printResult[T any](out io.Writer, output format, value T, printText func(), hasProblems bool) error {
	if output == asText {
		printText()
	} else if err := printJSON(out, value); err != nil {
		return err
	}
	if hasProblems {
		return errReported
	}
	return nil
}

// Text output cuts long lists off at these lengths.
const (
	// maxPrintedProblems limits a list of problems or findings.
	maxPrintedProblems = 100
	// maxPrintedDetails limits a list under one object, such as a backend's endpoints.
	maxPrintedDetails = 50
)

// andMore is the line that ends a list which was cut off, in a command that has JSON output.
func andMore(omitted int) string {
	return fmt.Sprintf("and %d more; -o json lists all", omitted)
}

// printProblems prints a line for each problem, and cuts a long list off with a count. It reports whether there were any.
func printProblems[T any](out io.Writer, problems []T) bool {
	for i, problem := range problems {
		if i == maxPrintedProblems {
			fmt.Fprintf(out, "and %d more\n", len(problems)-i)
			break
		}
		fmt.Fprintln(out, "problem:", printable(fmt.Sprint(problem)))
	}
	return len(problems) > 0
}

func isTerminal(out io.Writer) bool {
	if screen, isBuffered := out.(*screenBuffer); isBuffered {
		out = screen.terminal
	}
	file, isFile := out.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// colour is an ANSI code, or empty for none.
type colour string

const red, green, yellow colour = "31", "32", "33"

// paint colours the text if the writer is a terminal and NO_COLOR is not set.
func (c colour) paint(out io.Writer, text string) string {
	if c == "" || !isTerminal(out) || os.Getenv("NO_COLOR") != "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// printable replaces control characters. Text from a tenant's objects then cannot send escape codes to the
// terminal, or forge a line of output.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) || unicode.Is(unicode.Bidi_Control, c) {
			return unicode.ReplacementChar
		}
		return c
	}, text)
}

// detail returns an optional part of a line: the prefix and the text, or "" if the text is empty.
func detail(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

// progress shows what a command is waiting for. On a terminal it rewrites one line. Elsewhere it prints a line for
// each change.
type progress struct {
	out  io.Writer
	last string
}

func newProgress(command *cobra.Command) *progress { return &progress{out: command.ErrOrStderr()} }

// show prints the text, unless it is the same as the last text.
func (p *progress) show(text string) {
	text = printable(text)
	if text == p.last {
		return
	}
	p.last = text
	if !isTerminal(p.out) {
		fmt.Fprintln(p.out, text)
		return
	}
	// The text is cut to the terminal's width, because a line that wraps could not be erased.
	width, _, err := term.GetSize(int(p.out.(*os.File).Fd()))
	if err == nil && width > 4 && len([]rune(text)) >= width {
		text = string([]rune(text)[:width-4]) + "..."
	}
	// The escape code returns to the start of the line and erases the line.
	fmt.Fprint(p.out, "\r\x1b[K", text)
}

// done erases the progress line. Call it before printing anything else.
func (p *progress) done() {
	if p.last != "" && isTerminal(p.out) {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
	p.last = ""
}

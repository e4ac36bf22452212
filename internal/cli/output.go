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
	_ = command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return chosen
}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "string" }

func (f *format) Set(value string) error {
	if *f = format(value); *f != asText && *f != asJSON {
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

// printResult prints a value as JSON, or else calls printText. A result with problems makes the exit code 1.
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

func isTerminal(out io.Writer) bool {
	file, isFile := out.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// colour is an ANSI code, or empty for none.
type colour string

const red, green, yellow colour = "31", "32", "33"

// paint leaves text plain unless a person reads it.
func (c colour) paint(out io.Writer, text string) string {
	if c == "" || !isTerminal(out) || os.Getenv("NO_COLOR") != "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// printable keeps a tenant's text from driving the terminal, or forging a line.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) || unicode.Is(unicode.Bidi_Control, c) {
			return unicode.ReplacementChar
		}
		return c
	}, text)
}

// detail is the text with its lead, or nothing if there is no text.
func detail(lead, text string) string {
	if text == "" {
		return ""
	}
	return lead + text
}

// progress says what a command waits for: on one line of a terminal, or else on a line for each change.
type progress struct {
	out  io.Writer
	last string
}

func newProgress(command *cobra.Command) *progress { return &progress{out: command.ErrOrStderr()} }

func (p *progress) say(text string) {
	if text = printable(text); text == p.last {
		return
	}
	if p.last = text; !isTerminal(p.out) {
		fmt.Fprintln(p.out, text)
		return
	}
	// A line that wraps could not be rubbed out.
	if width, _, err := term.GetSize(int(p.out.(*os.File).Fd())); err == nil && width > 4 && len([]rune(text)) >= width {
		text = string([]rune(text)[:width-4]) + "..."
	}
	fmt.Fprint(p.out, "\r\x1b[K", text)
}

// done clears the line before anything else is printed.
func (p *progress) done() {
	if p.last != "" && isTerminal(p.out) {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
	p.last = ""
}

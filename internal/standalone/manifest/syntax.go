package manifest

import (
	"encoding/json"
	"errors"
	"io"
	"path/filepath"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// parseDocuments returns the root node of each document in a file. The file is JSON if its name ends in .json, and
// otherwise YAML. If the syntax is wrong, parseDocuments records a problem and returns no nodes.
func (p *parser) parseDocuments(data []byte) []*yaml.Node {
	// A byte order mark selects UTF-8 or UTF-16. With no mark, the file must be UTF-8.
	toUTF8 := transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator)
	text, _, err := transform.String(toUTF8, string(data))
	if err != nil {
		p.refuseLine(lastLine(text), "this line is not UTF-8 text", "save the file as UTF-8")
		return nil
	}
	if strings.EqualFold(filepath.Ext(p.file), ".json") {
		text = p.jsonAsYAML(text)
	}
	nodes, err := yamlDocuments(text)
	if err != nil {
		p.reportYAMLError(text, err)
	}
	return nodes
}

// lastLine returns the number of the line on which text ends.
func lastLine(text string) int { return 1 + strings.Count(text, "\n") }

// jsonAsYAML rewrites a stream of JSON values as one YAML list, and keeps every value on its original line. JSON goes
// through the YAML parser because that parser reports line numbers, and encoding/json does not. If the JSON is invalid,
// jsonAsYAML records a problem and returns an empty text.
func (p *parser) jsonAsYAML(text string) string {
	decoder := json.NewDecoder(strings.NewReader(text))
	var values []string
	for {
		start := decoder.InputOffset()
		err := decoder.Decode(new(json.RawMessage))
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				text = text[:syntax.Offset]
			}
			p.refuseLine(lastLine(strings.TrimRight(text, " \t\r\n")), "not valid JSON: "+err.Error(),
				"check the commas, quotes and brackets here and just above, and remove any comment")
			return ""
		}
		values = append(values, text[start:decoder.InputOffset()])
	}
	list := "[" + strings.Join(values, ",") + "]"
	// Quote each string again in Go's syntax. The YAML parser knows all of Go's escapes, but it lacks two of JSON's:
	// \/ and surrogate pairs.
	// The expression matches a quoted string, in which a backslash escapes the next character.
	stringLiteral := regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	return stringLiteral.ReplaceAllStringFunc(list, func(literal string) string {
		var value string
		_ = json.Unmarshal([]byte(literal), &value) // The decoder above has accepted this string.
		return strconv.Quote(value)
	})
}

// yamlDocuments returns the root node of each document in a YAML stream.
func yamlDocuments(text string) ([]*yaml.Node, error) {
	var nodes []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nodes, nil
		}
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, document.Content...)
	}
}

// reportYAMLError records a syntax error at the line that causes it. The YAML parser names only the start of the
// enclosing block, or no line at all. So this function searches for the fewest first lines of the file that fail with
// the same error.
func (p *parser) reportYAMLError(text string, failure error) {
	lines := strings.SplitAfter(text, "\n")
	index := sort.Search(len(lines)-1, func(i int) bool {
		_, err := yamlDocuments(strings.Join(lines[:i+1], ""))
		return err != nil && err.Error() == failure.Error()
	})
	// Remove the parser's own prefix and line number, since the finding has the right line.
	cause := regexp.MustCompile(`^yaml: (line \d+: )?`).ReplaceAllString(failure.Error(), "")
	// The message does not quote the line, which may be part of a private key.
	p.refuseLine(index+1, "not valid YAML: "+cause, guessYAMLRemedy(text, lines, index))
}

// guessYAMLRemedy looks for a common mistake at the line with this index, and returns the remedy for that mistake.
func guessYAMLRemedy(text string, lines []string, index int) string {
	const general = "check the indentation, quotes and brackets here and just above"
	line := lines[index]
	lastTwoLines := strings.Join(lines[max(0, index-1):index+1], "")
	indentation := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
	switch {
	case strings.Contains(line, "\x00"):
		return "save the file as UTF-8"
	case strings.Contains(lastTwoLines, "\ufeff"):
		return byteOrderMarkRemedy
	case strings.HasPrefix(line, "%YAML"):
		return "remove the %YAML line"
	case strings.Contains(indentation, "\t"):
		return "indent with spaces, not tabs"
	case strings.HasPrefix(line, "<<<<<<<"), strings.HasPrefix(line, "======="), strings.HasPrefix(line, ">>>>>>>"):
		return "resolve the merge conflict"
	case strings.HasPrefix(line, "```"):
		return "remove the Markdown fence, here and at the end"
	case strings.Contains(lastTwoLines, "\u00a0"):
		return "replace the no-break space, on this line or the one above, with a plain one"
	case strings.HasPrefix(strings.TrimSpace(text), "//"):
		return "remove the // comment, which neither JSON nor YAML has"
	case strings.Contains(line, "{{"):
		return "render the template first"
	case strings.Contains(line, " *."):
		return `put quotes around a value that starts with *, as in "*.example.com"`
	case strings.HasPrefix(text, "{"), strings.HasPrefix(text, "["):
		return general + ", and if this is JSON, put it in a file whose name ends in .json"
	}
	return general
}

const byteOrderMarkRemedy = "remove this byte order mark, which comes from joining files, or give each file its own -f"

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

// documents parses a file as JSON if its name ends in .json, and otherwise as YAML. After a fault it returns no documents.
func (p *parser) documents(data []byte) []*yaml.Node {
	text, _, err := transform.String(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), string(data))
	if err != nil {
		p.refuse(lastLine(text), "this line is not UTF-8 text", "save the file as UTF-8")
		return nil
	}
	if strings.EqualFold(filepath.Ext(p.file), ".json") {
		text = p.jsonAsYAML(text)
	}
	nodes, err := yamlDocuments(text)
	if err != nil {
		p.explainYAML(text, err)
	}
	return nodes
}

func lastLine(text string) int { return 1 + strings.Count(text, "\n") }

// jsonAsYAML makes one YAML list of a stream of JSON values, and leaves every value on its line.
// The YAML parser can then give the lines, which encoding/json does not.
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
			p.refuse(lastLine(strings.TrimRight(text, " \t\r\n")), "not valid JSON: "+err.Error(),
				"check the commas, quotes and brackets here and just above, and remove any comment")
			return ""
		}
		values = append(values, text[start:decoder.InputOffset()])
	}
	// The YAML parser lacks two of JSON's escapes, \/ and surrogate pairs, but has all of Go's.
	return regexp.MustCompile(`"(?:[^"\\]|\\.)*"`).ReplaceAllStringFunc("["+strings.Join(values, ",")+"]", func(literal string) string {
		var value string
		_ = json.Unmarshal([]byte(literal), &value) // The decoder above has accepted it.
		return strconv.Quote(value)
	})
}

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

// explainYAML finds the line at fault. The parser names the start of the
// enclosing block, or no line, so this looks for the shortest head of the file
// that fails in the same way.
func (p *parser) explainYAML(text string, failure error) {
	lines := strings.SplitAfter(text, "\n")
	index := sort.Search(len(lines)-1, func(i int) bool {
		_, err := yamlDocuments(strings.Join(lines[:i+1], ""))
		return err != nil && err.Error() == failure.Error()
	})
	cause := regexp.MustCompile(`^yaml: (line \d+: )?`).ReplaceAllString(failure.Error(), "")
	line, near := lines[index], strings.Join(lines[max(0, index-1):index+1], "")
	remedy := "check the indentation, quotes and brackets here and just above"
	switch {
	case strings.Contains(line, "\x00"):
		remedy = "save the file as UTF-8"
	case strings.Contains(near, "\ufeff"):
		remedy = strayMarkRemedy
	case strings.HasPrefix(line, "%YAML"):
		remedy = "remove the %YAML line"
	case strings.Contains(line[:len(line)-len(strings.TrimLeft(line, " \t"))], "\t"):
		remedy = "indent with spaces, not tabs"
	case strings.HasPrefix(line, "<<<<<<<"), strings.HasPrefix(line, "======="), strings.HasPrefix(line, ">>>>>>>"):
		remedy = "resolve the merge conflict"
	case strings.HasPrefix(line, "```"):
		remedy = "remove the Markdown fence, here and at the end"
	case strings.Contains(near, "\u00a0"):
		remedy = "replace the no-break space, on this line or the one above, with a plain one"
	case strings.HasPrefix(strings.TrimSpace(text), "//"):
		remedy = "remove the // comment, which neither JSON nor YAML has"
	case strings.Contains(line, "{{"):
		remedy = "render the template first"
	case strings.Contains(line, " *."):
		remedy = `put quotes around a value that starts with *, as in "*.example.com"`
	case strings.HasPrefix(text, "{"), strings.HasPrefix(text, "["):
		remedy += ", and if this is JSON, put it in a file whose name ends in .json"
	}
	// The line itself is not quoted: it may be part of a key.
	p.refuse(index+1, "not valid YAML: "+cause, remedy)
}

const strayMarkRemedy = "remove the byte order mark that joining files left here, or name the files one by one"

package manifest

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

// documents splits a file into its YAML documents or JSON values.
func documents(name string, data []byte) ([]*yaml.Node, error) {
	text, err := plainText(data)
	if err != nil {
		return nil, err
	}
	// JSON has a parser of its own, since YAML takes neither a stream of values nor every JSON escape.
	if start := strings.TrimSpace(text); strings.HasPrefix(start, "{") || strings.HasPrefix(start, "[") {
		nodes, err := jsonValues(text)
		if err == nil || strings.EqualFold(filepath.Ext(name), ".json") {
			return nodes, err
		}
	}
	// The parser refuses this directive, though it reads that version.
	text = strings.ReplaceAll("\n"+text, "\n%YAML 1.2", "\n%YAML 1.1")[1:]
	nodes, err := yamlDocuments(text)
	if err != nil {
		return nil, explainYAML(text, err)
	}
	return nodes, nil
}

func yamlDocuments(text string) ([]*yaml.Node, error) {
	var nodes []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nodes, nil
		} else if err != nil {
			return nil, err
		}
		nodes = append(nodes, document.Content...)
	}
}

// explainYAML finds the line at fault. The parser names the start of the
// enclosing block, or no line, so this looks for the shortest head of the file
// that fails in the same way.
func explainYAML(text string, failure error) error {
	lines := strings.SplitAfter(text, "\n")
	index := sort.Search(len(lines)-1, func(i int) bool {
		_, err := yamlDocuments(strings.Join(lines[:i+1], ""))
		return err != nil && err.Error() == failure.Error()
	})
	cause := regexp.MustCompile(`^yaml: (line \d+: )?`).ReplaceAllString(failure.Error(), "")
	line, near := lines[index], strings.Join(lines[max(0, index-1):index+1], "")
	remedy := "check the indentation, quotes and brackets here and just above"
	switch {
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
	}
	// The line itself is not quoted: it may be part of a key.
	return &syntaxError{line: index + 1, message: fmt.Sprintf("not valid YAML: %s; %s", cause, remedy)}
}

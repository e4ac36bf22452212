package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxJSONDepth = 200

// jsonReader turns JSON into the nodes that YAML gives, so that one decoder serves both.
type jsonReader struct {
	text    string
	decoder *json.Decoder
	// line is the line that holds offset.
	line, offset int
}

func jsonValues(text string) ([]*yaml.Node, error) {
	r := &jsonReader{text: text, decoder: json.NewDecoder(strings.NewReader(text)), line: 1}
	r.decoder.UseNumber()
	var nodes []*yaml.Node
	for strings.TrimSpace(text[r.offset:]) != "" {
		node, err := r.value(0)
		if err != nil {
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				err = errors.New("the file ends inside a value")
			}
			r.advance()
			return nil, &syntaxError{r.line, fmt.Sprintf("not valid JSON: %v; check the commas, quotes and brackets here and just above", err)}
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func (r *jsonReader) advance() {
	offset := int(r.decoder.InputOffset())
	r.line += strings.Count(r.text[r.offset:offset], "\n")
	r.offset = offset
}

func (r *jsonReader) value(depth int) (*yaml.Node, error) {
	if depth > maxJSONDepth {
		return nil, fmt.Errorf("more than %d levels of nesting", maxJSONDepth)
	}
	token, err := r.decoder.Token()
	if err != nil {
		return nil, err
	}
	r.advance()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case string:
		node.Tag, node.Value, node.Style = "!!str", token, yaml.DoubleQuotedStyle
	case json.Number:
		node.Tag, node.Value = "!!float", token.String()
	case bool:
		node.Tag, node.Value = "!!bool", strconv.FormatBool(token)
	case nil:
		node.Tag = "!!null"
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for r.decoder.More() {
			child, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		if _, err := r.decoder.Token(); err != nil {
			return nil, err
		}
		r.advance()
	}
	return node, nil
}

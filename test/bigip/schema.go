package bigip

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// schemaVariable is the environment variable that holds the path of F5's AS3 schema.
const schemaVariable = "BERTH_AS3_SCHEMA"

// Schema is F5's JSON schema for AS3, compiled. A nil Schema accepts everything.
type Schema struct {
	byClass map[string]*jsonschema.Schema
	// valid caches the bodies that passed validation, since a resync sends the same body and validation is slow.
	valid sync.Map
}

// LoadSchema compiles the schema that schemaVariable names. It returns nil if the variable is not set.
func LoadSchema(t testing.TB) *Schema {
	t.Helper()
	path := os.Getenv(schemaVariable)
	if path == "" {
		t.Logf("declarations are not checked against F5's schema, since %s is not set", schemaVariable)
		return nil
	}
	schema, err := compile(path)
	if err != nil {
		t.Fatalf("%s=%s: %v; set it to the absolute path of as3-schema.json from F5's AS3 release", schemaVariable, path, err)
	}
	return schema
}

func compile(path string) (*Schema, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	const location = "file:///as3.json"
	compiler := jsonschema.NewCompiler()
	schema := &Schema{byClass: map[string]*jsonschema.Schema{}}
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	for _, class := range []string{"AS3", "ADC"} {
		schema.byClass[class], err = compiler.Compile(location + "#/definitions/" + class)
		if err != nil {
			return nil, err
		}
	}
	return schema, nil
}

func (s *Schema) check(class string, body []byte) error {
	if s == nil {
		return nil
	}
	if _, known := s.valid.Load(string(body)); known {
		return nil
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
	if err == nil {
		err = s.byClass[class].Validate(document)
	}
	if err != nil {
		return fmt.Errorf("schema: %w", err)
	}
	s.valid.Store(string(body), true)
	return nil
}

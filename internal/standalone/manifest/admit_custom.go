package manifest

import (
	"context"
	"embed"
	"encoding/json"
	"errors"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/api/meta"
	kubeschema "k8s.io/apimachinery/pkg/runtime/schema"
	kubefield "k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	openapi "k8s.io/kube-openapi/pkg/validation/errors"
	kubejson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/deploy"
)

// This file defaults and validates custom resources, which are the objects of Berth's and Gateway API's kinds. It runs
// the API server's own code on the kind's CRD. It works on an object's JSON, before decode.go makes the Go value.

// gatewayCRDs has the schema of the spec of each Gateway API kind. The schemas are copied from Gateway API's CRDs
// (Apache License 2.0), because its Go module does not export them. TestGatewaySchemasAreCurrent generates the files
// from the release in go.mod.
//
//go:embed gatewayapi/*.json
var gatewayCRDs embed.FS

// schemas caches the compiled CRDs that a Reader has needed so far, by kind. Compiling a CRD's CEL rules is too slow to
// repeat for each file.
type schemas map[string]*compiledCRD

// compiledCRD is a CRD in the forms that the API server's code needs.
type compiledCRD struct {
	// structure is used to find unknown fields and to apply defaults.
	structure *structural.Structural
	// These check an object against the OpenAPI schema and against the CEL rules.
	values validation.SchemaValidator
	rules  *cel.Validator
}

// readCRD returns the embedded CRD of one of Berth's or Gateway API's kinds.
func readCRD(k *kind) ([]byte, error) {
	if k.apiVersion != berthv1.APIVersion {
		return gatewayCRDs.ReadFile("gatewayapi/" + k.name + ".json")
	}
	plural, _ := meta.UnsafeGuessKindToResource(kubeschema.GroupVersionKind{Kind: k.name})
	return deploy.CRDs.ReadFile("chart/files/crds/" + berthv1.Group + "_" + plural.Resource + ".yaml")
}

// compile returns the compiled CRD of a kind. It compiles each CRD only once.
func (s schemas) compile(k *kind) (*compiledCRD, error) {
	if s[k.name] != nil {
		return s[k.name], nil
	}
	var crd apiextensionsv1.CustomResourceDefinition
	data, err := readCRD(k)
	if err := errors.Join(err, yaml.Unmarshal(data, &crd)); err != nil {
		return nil, err
	}
	published := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	root := &apiextensions.JSONSchemaProps{}
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(published, root, nil); err != nil {
		return nil, err
	}
	structure, err := structural.NewStructural(root)
	if err != nil {
		return nil, err
	}
	values, _, err := validation.NewSchemaValidator(root)
	if err != nil {
		return nil, err
	}
	s[k.name] = &compiledCRD{
		structure: structure,
		values:    values,
		rules:     cel.NewValidator(structure, true, celconfig.PerCallLimit), // The schema is that of a whole object.
	}
	return s[k.name], nil
}

// admitCustomResource defaults and validates a custom resource with the API server's own code, in the API server's
// order. It returns the object's JSON with its defaults, and records what is invalid as findings.
func (d *decoder) admitCustomResource(data []byte) ([]byte, error) {
	var object map[string]any
	crd, err := d.schemas.compile(d.kind)
	if err := errors.Join(err, kubejson.UnmarshalCaseSensitivePreserveInts(data, &object)); err != nil {
		return nil, err
	}
	// The argument true says that this is a whole object, whose apiVersion, kind and metadata are always known.
	unknownFields := pruning.PruneWithOptions(object, crd.structure, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	for _, path := range unknownFields {
		d.reportUnknownField(path)
	}
	defaulting.PruneNonNullableNullsWithoutDefaults(object, crd.structure)
	defaulting.Default(object, crd.structure)
	delete(object, "status") // prepareField dropped the file's status, so this one is only the CRD's default.

	var errorWithoutPath error
	for _, err := range crd.values.Validate(object).Errors {
		invalid, hasPath := errors.AsType[*openapi.Validation](err)
		switch {
		case !hasPath:
			errorWithoutPath = err
		case invalid.Code() == openapi.RequiredFailCode && len(unknownFields) > 0:
			// The missing field is probably the misspelt one, which has been reported as unknown.
		default:
			d.reportSchemaError(crd.structure, invalid)
		}
	}
	// A failed anyOf gives an error with no path, and also an error with a path, which was reported above.
	// A number that is too large for its type gives only an error with no path, so its field must be searched for.
	if errorWithoutPath != nil && !d.hasFailed() {
		d.reportDecodingError(errorWithoutPath)
	}
	for _, repeated := range listtype.ValidateListSetsAndMaps(nil, crd.structure, object) {
		if repeated.Type == kubefield.ErrorTypeDuplicate {
			value, _ := json.Marshal(repeated.BadValue)
			d.refuseField(repeated.Field, string(value)+": is listed twice", "remove or rename one")
		}
	}
	// The CEL rules assume a name, the right types and all required fields, so they run only if nothing else is wrong.
	if d.requireName() && !d.hasFailed() {
		brokenRules, _ := crd.rules.Validate(context.Background(), nil, crd.structure, object, nil, celconfig.RuntimeCELCostBudget)
		for _, rule := range brokenRules {
			d.reportRuleError(rule)
		}
	}
	return json.Marshal(object)
}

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

// gatewayCRDs has the schema of each kind's spec, from Gateway API's CRDs (Apache License 2.0), which its Go module does not export.
// TestGatewaySchemasAreCurrent writes the files from the release in go.mod.
//
//go:embed gatewayapi/*.json
var gatewayCRDs embed.FS

// schemas has the CRDs that a Reader has needed so far, by kind. Compiling a CRD's CEL rules is too slow to do for each file.
type schemas map[string]*compiledCRD

type compiledCRD struct {
	structure *structural.Structural
	values    validation.SchemaValidator
	rules     *cel.Validator
}

func readCRD(k *kind) ([]byte, error) {
	if k.apiVersion != berthv1.APIVersion {
		return gatewayCRDs.ReadFile("gatewayapi/" + k.name + ".json")
	}
	plural, _ := meta.UnsafeGuessKindToResource(kubeschema.GroupVersionKind{Kind: k.name})
	return deploy.CRDs.ReadFile("chart/files/crds/" + berthv1.Group + "_" + plural.Resource + ".yaml")
}

func (s schemas) of(k *kind) (*compiledCRD, error) {
	if s[k.name] != nil {
		return s[k.name], nil
	}
	var crd apiextensionsv1.CustomResourceDefinition
	data, err := readCRD(k)
	if err := errors.Join(err, yaml.Unmarshal(data, &crd)); err != nil {
		return nil, err
	}
	published, root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema, &apiextensions.JSONSchemaProps{}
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
	s[k.name] = &compiledCRD{structure, values, cel.NewValidator(structure, true, celconfig.PerCallLimit)}
	return s[k.name], nil
}

// admitCustom takes the API server's steps for a custom resource, with the API server's code. It returns the object with its defaults.
func (d *decoder) admitCustom(data []byte) ([]byte, error) {
	var object map[string]any
	crd, err := d.schemas.of(d.kind)
	if err := errors.Join(err, kubejson.UnmarshalCaseSensitivePreserveInts(data, &object)); err != nil {
		return nil, err
	}
	unknown := pruning.PruneWithOptions(object, crd.structure, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	for _, path := range unknown {
		d.unknownField(path)
	}
	defaulting.PruneNonNullableNullsWithoutDefaults(object, crd.structure)
	defaulting.Default(object, crd.structure)
	delete(object, "status") // It has only its default.

	var unplaced error
	for _, err := range crd.values.Validate(object).Errors {
		invalid, placed := errors.AsType[*openapi.Validation](err)
		switch {
		case !placed:
			unplaced = err
		// A misspelt field is also a missing one.
		case invalid.Code() != openapi.RequiredFailCode || len(unknown) == 0:
			d.explainSchema(crd.structure, invalid)
		}
	}
	// Some errors have no path. That of an anyOf comes with one that has, and that of a number too large for its type does not.
	if unplaced != nil && !d.failed() {
		d.explainDecoding(unplaced)
	}
	for _, repeated := range listtype.ValidateListSetsAndMaps(nil, crd.structure, object) {
		if repeated.Type == kubefield.ErrorTypeDuplicate {
			value, _ := json.Marshal(repeated.BadValue)
			d.fail(repeated.Field, string(value)+": is listed twice", "remove or rename one")
		}
	}
	// The rules rely on the types and the required fields, and on the name.
	if d.requireName() && !d.failed() {
		broken, _ := crd.rules.Validate(context.Background(), nil, crd.structure, object, nil, celconfig.RuntimeCELCostBudget)
		for _, rule := range broken {
			d.explainRule(rule)
		}
	}
	return json.Marshal(object)
}

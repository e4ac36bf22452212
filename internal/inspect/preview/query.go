package preview

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// This file carries one namespace's files to the operator. No API server has validated them, so Decode bounds everything
// that the translators' work grows with.

const (
	// MaxQueryBytes limits an encoded query.
	MaxQueryBytes = 1 << 20
	maxObjects    = 2000
	// maxValues limits the values in a query's JSON. An empty value takes 3 bytes there, and hundreds once it is decoded.
	maxValues = 100_000
	// maxGatewayText is the longest text that Gateway API's CRDs allow in a spec.
	maxGatewayText = 4096
)

// queryItem is one object of a query. A query is a JSON list of them.
type queryItem struct {
	Ref objectref.Ref `json:"ref"`
	// Object is absent for a kind whose content is not sent.
	Object json.RawMessage `json:"object,omitempty"`
}

// hasPrivateContent reports whether a kind's data must stay on the user's machine. A ConfigMap can hold credentials too.
func hasPrivateContent(kind string) bool {
	return kind == objectref.Secret || kind == objectref.ConfigMap
}

// isSentByName reports whether a query has only the names of a kind's objects. A preview does not plan claims or
// Gateways. With an EndpointSlice, which the role edit may not write, a team could test which addresses other teams' pods have.
func isSentByName(kind string) bool {
	return hasPrivateContent(kind) || kind == objectref.Claim || kind == objectref.Gateway || kind == kindSlice
}

func findKind(name string) (kind, bool) {
	all := kinds()
	if i := slices.IndexFunc(all, func(k kind) bool { return k.name == name }); i >= 0 {
		return all[i], true
	}
	return kind{}, false
}

// Encode returns the query for the objects that the files have in one namespace.
func Encode(files Files, namespace string) ([]byte, error) {
	items := []queryItem{}
	for _, ref := range slices.SortedFunc(maps.Keys(files.Objects), objectref.Compare) {
		_, isTranslated := findKind(ref.Kind)
		switch {
		case ref.Namespace != namespace:
		case isSentByName(ref.Kind):
			items = append(items, queryItem{Ref: ref})
		case isTranslated:
			object := deepCopy(files.Objects[ref])
			delete(object.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
			text, err := json.Marshal(object)
			if err != nil {
				return nil, err
			}
			items = append(items, queryItem{Ref: ref, Object: text})
		}
	}
	query, err := json.Marshal(items)
	return query, cmp.Or(err, checkSize(query))
}

func checkSize(query []byte) error {
	values := bytes.Count(query, []byte(",")) + bytes.Count(query, []byte("{")) + bytes.Count(query, []byte("["))
	if len(query) > MaxQueryBytes || values > maxValues {
		return fmt.Errorf("one namespace's objects may have at most %d KiB and %d values; check fewer files at a time",
			MaxQueryBytes>>10, maxValues)
	}
	return nil
}

// Decode reads a query. It fails unless every object is in the namespace.
func Decode(query []byte, namespace string) (Files, error) {
	if err := checkSize(query); err != nil {
		return Files{}, err
	}
	var items []queryItem
	if err := json.Unmarshal(query, &items); err != nil {
		return Files{}, fmt.Errorf("cannot read the objects: %.300w", err)
	}
	if len(items) > maxObjects {
		return Files{}, fmt.Errorf("one namespace may have at most %d objects in the files; check fewer files at a time", maxObjects)
	}
	files := Files{Objects: map[objectref.Ref]metav1.Object{}, Withheld: map[objectref.Ref]bool{}}
	for _, item := range items {
		if err := files.add(item, namespace); err != nil {
			return Files{}, fmt.Errorf("%.400q: %.300w", item.Ref, err)
		}
	}
	return files, nil
}

// add checks and decodes one object of a query.
func (f Files) add(item queryItem, namespace string) error {
	ref := item.Ref
	k, isTranslated := findKind(ref.Kind)
	switch {
	case ref.Namespace != namespace:
		return fmt.Errorf("the object is not in namespace %s", namespace)
	case len(validation.IsDNS1123Subdomain(ref.Name)) > 0:
		return errors.New("the name is not valid")
	case f.has(ref):
		return errors.New("the object is listed twice")
	case isSentByName(ref.Kind):
		f.Withheld[ref] = true
		return nil
	case !isTranslated:
		return errors.New("the operator does not check this kind")
	}
	object := k.empty()
	if err := json.Unmarshal(item.Object, object); err != nil {
		return err
	}
	if objectref.Of(ref.Kind, object) != ref {
		return errors.New("the object's metadata has another name or namespace")
	}
	f.Objects[ref] = object
	return checkBounds(ref.Kind, object)
}

// checkBounds applies the API server's limits on sizes. The Gateway translator relies on them, because its work grows
// with the product of several lists. The Ingress translator estimates an Ingress's cost first, and needs no such limit.
func checkBounds(kind string, object metav1.Object) (err error) {
	if err := apivalidation.ValidateAnnotationsSize(object.GetAnnotations()); err != nil {
		return err
	}
	if kind == objectref.Ingress || kind == objectref.Service {
		return nil
	}
	walkJSON("spec", specOf(object), func(key string, value any) {
		list, _ := value.([]any)
		text, _ := value.(string)
		if limit := maxItems(kind, key); len(list) > limit {
			err = fmt.Errorf("%s has more than %d items", key, limit)
		}
		if len(text) > maxGatewayText {
			err = fmt.Errorf("a value has more than %d bytes", maxGatewayText)
		}
	})
	return err
}

// maxItems returns the most items that Gateway API's CRDs allow in a list with this key.
func maxItems(kind, key string) int {
	switch key {
	case "hostnames":
		if kind == objectref.TLSRoute {
			return 1024
		}
	case "parentRefs":
		return 32
	case "matches", "listeners", "certificateRefs", "allowHeaders", "allowOrigins", "exposeHeaders":
		return 64
	case "codes", "matchExpressions", "values":
		return 256 // The CRDs set no limit.
	}
	return 16
}

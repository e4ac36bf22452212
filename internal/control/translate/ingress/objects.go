package ingress

import (
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
)

// namespaceObjects implements annotations.Objects. It shows an Ingress's annotations only the objects of the Ingress's namespace.
type namespaceObjects struct {
	builder   *builder
	namespace string
}

func (o namespaceObjects) key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: o.namespace, Name: name}
}

func (o namespaceObjects) Secret(name string) (map[string][]byte, annotations.Presence) {
	s := o.builder.secrets.find(o.key(name))
	if s == nil {
		return nil, missingOrHidden(o.builder.assumptions.covers(objectref.Secret, o.key(name)))
	}
	data := map[string][]byte{}
	maps.Copy(data, s.Data)
	// A Secret from a manifest file may still have stringData, which the API server would have merged into data.
	for key, text := range s.StringData {
		data[key] = []byte(text)
	}
	return data, annotations.Found
}

func (o namespaceObjects) ConfigMap(name string) (map[string]string, annotations.Presence) {
	data, exists := o.builder.configMap(o.key(name))
	if !exists {
		return nil, missingOrHidden(o.builder.assumptions.covers(objectref.ConfigMap, o.key(name)))
	}
	return data, annotations.Found
}

func missingOrHidden(isHidden bool) annotations.Presence {
	if isHidden {
		return annotations.Hidden
	}
	return annotations.Missing
}

func (o namespaceObjects) CACertificates(name string) ([]byte, error) {
	return o.builder.secrets.caCertificates(o.key(name))
}

func (o namespaceObjects) KeyPair(name string) ([]byte, secret.Bytes, error) {
	pair := o.builder.secrets.keyPair(o.key(name))
	if pair.problem != nil {
		return nil, nil, pair.problem
	}
	return pair.chain, pair.key, nil
}

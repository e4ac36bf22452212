package ingress

import (
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
)

// objects shows the annotations one namespace.
type objects struct {
	b         *builder
	namespace string
}

func (o objects) key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: o.namespace, Name: name}
}

func (o objects) Secret(name string) (map[string][]byte, annotations.Presence) {
	s := o.b.secrets.find(o.key(name))
	if s == nil {
		return nil, absence(o.b.secrets.hidden)
	}
	data := map[string][]byte{}
	maps.Copy(data, s.Data)
	for key, text := range s.StringData {
		data[key] = []byte(text)
	}
	return data, annotations.Found
}

func (o objects) ConfigMap(name string) (map[string]string, annotations.Presence) {
	data, exists := o.b.configMap(o.key(name))
	if !exists {
		return nil, absence(o.b.configMapsHidden)
	}
	return data, annotations.Found
}

func absence(hidden bool) annotations.Presence {
	if hidden {
		return annotations.Unread
	}
	return annotations.Missing
}

func (o objects) Authorities(name string) ([]byte, error) {
	return o.b.secrets.authorities(o.key(name))
}

func (o objects) Pair(name string) ([]byte, secret.Bytes, error) {
	pair := o.b.secrets.pair(o.key(name))
	if pair.problem != nil {
		return nil, nil, pair.problem
	}
	return pair.chain, pair.key, nil
}

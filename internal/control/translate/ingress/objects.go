package ingress

import (
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/secret"
)

// objects shows the annotations one namespace.
type objects struct {
	b         *builder
	namespace string
}

func (o objects) key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: o.namespace, Name: name}
}

func (o objects) Secret(name string) (map[string][]byte, bool) {
	s := o.b.secrets.find(o.key(name))
	if s == nil {
		return nil, false
	}
	data := map[string][]byte{}
	maps.Copy(data, s.Data)
	for key, text := range s.StringData {
		data[key] = []byte(text)
	}
	return data, true
}

func (o objects) ConfigMap(name string) map[string]string {
	data, _ := o.b.configMap(o.key(name))
	return data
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

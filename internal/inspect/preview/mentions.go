package preview

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// mentions has the names and the IP addresses that some objects contain.
type mentions struct {
	words     map[string]bool
	addresses map[netip.Addr]bool
}

// add adds each name and address in some texts. A name with dots, such as auth.sso.svc, also adds each of its labels.
func (m mentions) add(texts ...string) {
	isSeparator := func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune(".:-", c)
	}
	for _, text := range texts {
		for word := range strings.FieldsFuncSeq(strings.ToLower(text), isSeparator) {
			host, _, _ := strings.Cut(word, ":")
			for _, candidate := range []string{word, host} {
				if address, err := netip.ParseAddr(candidate); err == nil {
					m.addresses[address.Unmap()] = true
				}
			}
			m.words[host] = true
			for label := range strings.SplitSeq(host, ".") {
				m.words[label] = true
			}
		}
	}
}

func (m mentions) addJSON(value any) {
	text, _ := json.Marshal(value) // This cannot fail for the API's types.
	m.add(strings.NewReplacer(`\n`, " ", `\t`, " ").Replace(string(text)))
}

// addObject adds what an object's annotations and spec mention. The data of other kinds refers to nothing.
func (m mentions) addObject(object metav1.Object) {
	switch object.(type) {
	case *corev1.Secret, *corev1.ConfigMap, *discoveryv1.EndpointSlice:
		return
	}
	m.add(object.GetNamespace())
	m.add(slices.Collect(maps.Values(object.GetAnnotations()))...)
	m.addJSON(specOf(object))
}

func (m mentions) hasAddress(texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool {
		address, err := netip.ParseAddr(text)
		return err == nil && m.addresses[address.Unmap()]
	})
}

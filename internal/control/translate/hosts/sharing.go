package hosts

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// maxSharedWith limits the namespaces in one annotation, because the record repeats the list for each of the object's hosts.
const maxSharedWith = 64

// SharedWith parses the annotation that lists the namespaces to which an object grants its hosts.
// It returns the valid names even when it also returns an error.
func SharedWith(annotations map[string]string) (namespaces []string, err error) {
	isSeparator := func(c rune) bool { return c == ',' || unicode.IsSpace(c) }
	for name := range strings.FieldsFuncSeq(annotations[berthv1.AnnotationShareHostsWith], isSeparator) {
		switch {
		case len(namespaces) == maxSharedWith:
			return namespaces, fault.Errorf("it lists more than %d namespaces, and the rest get no grant", maxSharedWith).
				WithRemedy("ask an admin to list them in the class's hostGrants")
		case len(validation.IsDNS1123Label(name)) > 0:
			err = fault.Errorf("%.100q is not the name of a namespace", name).WithRemedy("separate the names with commas, such as blog,docs")
		default:
			namespaces = append(namespaces, name)
		}
	}
	return namespaces, err
}

// Grants returns the entries that a class's hostGrants would need to allow the refused uses, sorted by host.
func Grants(refused []Key) []berthv1.HostGrant {
	byHost := map[string][]string{}
	for _, key := range refused {
		byHost[key.Host] = append(byHost[key.Host], key.Namespace)
	}
	var grants []berthv1.HostGrant
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		slices.Sort(byHost[host])
		grants = append(grants, berthv1.HostGrant{Host: host, Namespaces: slices.Compact(byHost[host])})
	}
	return grants
}

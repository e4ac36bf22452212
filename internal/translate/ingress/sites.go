package ingress

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/secret"
	"github.com/berth-lb/berth/internal/translate/nginx"
)

// site is one namespace's part of a host. What ingress-nginx applies to a whole host, Berth applies to a site.
type site struct {
	nginx.Host
	// closedBy is the Ingress whose fault closes it.
	closedBy   *networkingv1.Ingress
	regex, tls bool
	rules      []rule
}

// rule is where a route of the table came from.
type rule struct {
	// key is the route's, and start its literalStart.
	key, start string
	match      routing.PathMatch
	written    networkingv1.HTTPIngressPath
	ingress    *networkingv1.Ingress
	options    *options
}

func (b *builder) site(host, namespace string) *site {
	if b.sites[host] == nil {
		b.sites[host] = map[string]*site{}
	}
	if b.sites[host][namespace] == nil {
		b.sites[host][namespace] = &site{}
	}
	return b.sites[host][namespace]
}

func (b *builder) checkAnnotationDefaults() {
	for key := range b.target.AnnotationDefaults {
		if !nginx.TakesDefault(key) {
			b.report(nil, problemf(ReasonUnknownAnnotation, "annotationDefaults has the key %.100q, which takes no default; write an annotation's name with no prefix, such as proxy-body-size", key))
		}
	}
}

// addIngresses takes them oldest first. What annotations add comes after all rules, which outrank it.
func (b *builder) addIngresses(ingresses []*networkingv1.Ingress) {
	all := make([]*options, len(ingresses))
	for i, ingress := range ingresses {
		all[i] = b.readAnnotations(ingress)
		b.survey(ingress, all[i])
	}
	var terminating []int
	for i, ingress := range ingresses {
		switch {
		case all[i].passthrough:
			b.addPassthroughs(ingress, all[i])
		case all[i].nginx.Canary == nil:
			b.addRoutes(ingress, all[i])
			b.holdTLSHosts(ingress)
			terminating = append(terminating, i)
		}
	}
	for i, ingress := range ingresses {
		if all[i].nginx.Canary != nil {
			b.addCanaries(ingress, all[i])
		}
	}
	for _, i := range terminating {
		b.addRedirects(ingresses[i], all[i])
	}
	var others []otherName
	for _, i := range terminating {
		others = append(others, b.addOtherNames(ingresses[i], all[i])...)
	}
	for _, i := range terminating {
		b.addCertificates(ingresses[i])
	}
	b.certifyOtherNames(others)
}

func (b *builder) readAnnotations(ingress *networkingv1.Ingress) *options {
	port := httpsPort(b.target.Frontend)
	o, problems := readOptions(ingress.Annotations, port)
	b.report(ingress, problems...)
	c := nginx.Context{
		Namespace: ingress.Namespace, Name: ingress.Name, Compatible: b.target.Frontend.IngressNginx,
		Defaults: b.target.AnnotationDefaults, HTTPSPort: port, Objects: objects{b, ingress.Namespace},
	}
	if _, set := ingress.Annotations[berthv1.AnnotationTLSPassthrough]; set {
		c.Passthrough = new(o.passthrough)
	}
	o.nginx = nginx.Read(ingress.Annotations, c)
	b.reportAnnotations(ingress, o.nginx.Problems)
	if o.nginx.Passthrough && !o.passthrough {
		a := &annotations{values: ingress.Annotations}
		checkPassthroughOptions(a, port)
		b.report(ingress, a.problems...)
		o.passthrough = true
	}
	if o.nginx.Regex && o.replacePrefix != nil {
		o.nginx.Regex = false
		b.report(ingress, problemf(ReasonInvalidAnnotation, "annotation use-regex is ignored: %s needs plain paths; remove one of the two", berthv1.AnnotationReplacePrefix))
	}
	o.closed = o.closed || o.nginx.Closed
	return &o
}

func (b *builder) reportAnnotations(ingress *networkingv1.Ingress, problems []nginx.Problem) {
	for _, p := range problems {
		b.report(ingress, &problem{reason: p.Reason, message: p.Message, closes: p.Closes})
	}
}

// survey notes what an Ingress asks of its sites. The oldest to ask for a thing wins.
func (b *builder) survey(ingress *networkingv1.Ingress, o *options) {
	if o.nginx.Canary != nil {
		return
	}
	for _, entry := range ingress.Spec.TLS {
		hosts := entry.Hosts
		if len(hosts) == 0 {
			hosts = ruleHosts(ingress)
		}
		for _, written := range hosts {
			if host, problem := parseHost(written); problem == nil {
				b.site(host, ingress.Namespace).tls = true
			}
		}
	}
	asked := o.nginx.Host
	for _, rule := range ingress.Spec.Rules {
		host, problem := b.ruleHost(ingress, rule.Host)
		if problem != nil {
			continue
		}
		s := b.site(host, ingress.Namespace)
		if asked.Closed {
			s.closedBy = cmp.Or(s.closedBy, ingress)
		}
		s.ClientCertificate, s.Ciphers = cmp.Or(s.ClientCertificate, asked.ClientCertificate), cmp.Or(s.Ciphers, asked.Ciphers)
		if len(s.Headers.Request)+len(s.Headers.Response) == 0 {
			s.Headers = asked.Headers
		}
		for _, path := range pathsOf(rule) {
			s.regex = s.regex || b.target.Frontend.IngressNginx && (o.nginx.Regex || o.nginx.Rewrites(path.Path))
		}
	}
}

func pathsOf(rule networkingv1.IngressRule) []networkingv1.HTTPIngressPath {
	if rule.HTTP == nil {
		return nil
	}
	return rule.HTTP.Paths
}

// listsTLS heeds the route's own namespace and the host's oldest, so that a newcomer cannot redirect others.
func (b *builder) listsTLS(host, namespace string) bool {
	namespaces := []string{namespace}
	if first := b.firstOnHost[host]; first != nil {
		namespaces = append(namespaces, first.Namespace)
	}
	return slices.ContainsFunc(namespaces, func(namespace string) bool {
		exact, wildcard := b.sites[host][namespace], b.sites[routing.WildcardOver(host)][namespace]
		return exact != nil && exact.tls || wildcard != nil && wildcard.tls
	})
}

func isSolver(path routing.PathMatch) bool {
	return path.Type != routing.PathRegex && strings.HasPrefix(path.Value+"/", routing.SolverPaths)
}

// pathOf is how a rule's path is matched, which annotations and compatibility can change.
func (b *builder) pathOf(route routing.Route, path networkingv1.HTTPIngressPath, o *options) (routing.PathMatch, *problem) {
	match, problem := parsePath(path)
	written := cmp.Or(path.Path, "/")
	operators := nginx.HasOperator(written)
	regex := o.nginx.Regex || b.site(route.Host, route.Owner).regex || operators && o.nginx.Rewrites(written)
	loose := ptr.Deref(path.PathType, networkingv1.PathTypeImplementationSpecific) == networkingv1.PathTypeImplementationSpecific
	switch {
	case o.replacePrefix != nil || written[0] != '/' || isSolver(match) && !operators:
	case regex && written == "/":
		match = routing.PathMatch{Type: routing.PathPrefix, Value: "/"}
	case regex:
		if _, err := routing.CompilePath(written); err != nil {
			return routing.PathMatch{Type: routing.PathRegex}, problemf(ReasonInvalidPath, "path %.300q is not served: %v", written, err)
		}
		match, problem = routing.PathMatch{Type: routing.PathRegex, Value: written}, nil
	case b.target.Frontend.IngressNginx && match.Type == routing.PathPrefix && written != "/" && (loose || strings.HasSuffix(written, "/")):
		match = routing.PathMatch{Type: routing.PathBegins, Value: routing.PathKey(written)}
	}
	if problem != nil {
		return match, problem
	}
	return match, b.checkOutranks(route, match)
}

// closeInstead closes all that a guarded expression might match, if it does not compile or would outrank another team's path.
// Left out, its requests would reach a broader route that has no guard.
func (b *builder) closeInstead(ingress *networkingv1.Ingress, route routing.Route, path networkingv1.HTTPIngressPath, o *options, cause *problem) *problem {
	if route.Path.Type != routing.PathRegex || !o.closed && !slices.ContainsFunc(o.nginx.Filters(b.place(route, o)), routing.Filter.Guards) {
		return cause
	}
	end := strings.IndexAny(path.Path+"(", `()[{.*+?|^$\`)
	if end < len(path.Path) && strings.ContainsAny(path.Path[end:end+1], "*?{") {
		end--
	}
	if strings.Contains(path.Path, "|/") {
		end = 1
	}
	start := strings.ToValidUTF8(path.Path[:min(max(end, 1), 256)], "")
	// The empty groups give it the rank of the expression, which goes by length.
	route.Path.Value = regexp.QuoteMeta(start) + strings.Repeat("(?:)", (min(len(path.Path), 512)-len(start)+3)/4)
	for b.checkOutranks(route, route.Path) != nil {
		shorter, padded := strings.CutSuffix(route.Path.Value, "(?:)")
		if !padded {
			return cause
		}
		route.Path.Value = shorter
	}
	b.addRoute(ingress, route, path, &options{closed: true})
	return closing(problemf(cause.reason, "%s; since it has an access rule, paths that begin with %q are closed meanwhile", cause.message, start))
}

// checkOutranks keeps "the oldest wins" between teams. The longest expression is tried first, so padding one would take any path.
func (b *builder) checkOutranks(route routing.Route, match routing.PathMatch) *problem {
	sites := b.sites[route.Host]
	if len(sites) < 2 || match.Type == routing.PathExact {
		return nil
	}
	start := literalStart(match)
	for _, namespace := range slices.Sorted(maps.Keys(sites)) {
		for _, older := range sites[namespace].rules {
			theirs := older.match
			if namespace == route.Owner || theirs == match || theirs.Value == "" || theirs.Type == routing.PathExact ||
				theirs.Type == routing.PathPrefix && match.Type == routing.PathPrefix || len(match.Value) < len(theirs.Value) {
				continue
			}
			// With the slash, since /a/ would leave /a nothing but itself.
			if strings.HasPrefix(older.start+"/", start) {
				return problemf(ReasonPathConflict, "path %.300q could take the requests of path %.300q of the older %s; begin it with a path of its own",
					match.Value, theirs.Value, sourceOf(older.ingress))
			}
		}
	}
	return nil
}

// literalStart is what every path that matches begins with, in lower case.
func literalStart(match routing.PathMatch) string {
	start := match.Value
	if match.Type == routing.PathRegex {
		start = ""
		if expression, err := routing.CompilePattern(match.Value); err == nil {
			start, _ = expression.LiteralPrefix()
		}
	}
	return strings.ToLower(start)
}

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
		return nil, nil, errors.New(pair.problem.message)
	}
	return pair.chain, pair.key, nil
}

// Package annotations turns ingress-nginx's annotations into the filters and backend settings of a route table.
// It does no I/O and executes no nginx configuration. Package ingress calls it for each Ingress.
// The migrate command uses its prefixes and TakesDefault.
//
// Start in settings.go. Read there parses one Ingress's annotations into Settings.
// Settings.Filters, in filters.go, then builds the filters of each route.
//
// Terms, besides those in the glossary:
//   - name: an annotation's key without its prefix.
//   - default: a value in the claim's annotationDefaults, which applies to each Ingress that lacks the annotation.
//   - compatibility: the claim's setting "compatibility: IngressNginx", which applies ingress-nginx's own defaults.
//   - login: basic auth or external auth.
//   - template: text with nginx variables, such as $host, that the proxy fills in for each request.
//   - hidden: said of a Secret or ConfigMap that the user of a command may not list. It is assumed to be valid.
//   - problem: a fault, in the names of fields and variables.
//
// These files serve all annotations:
//   - catalogue.go and catalogue.txt list every annotation, and what Berth does with it.
//   - names.go recognises access rules and misspelt names.
//   - reader.go collects the values and reports faults. values.go parses the common types of value.
//   - template.go parses text with nginx variables. snippet.go translates the snippets that only change headers.
//
// Each of these files reads one family of annotations:
//   - access.go: logins, denylists and rate limits. destination.go: the URLs of auth services and mirrors.
//   - host.go: the settings for a whole host, such as client certificates.
//   - redirects.go: redirects, aliases and rewrites. headers.go: headers and CORS.
//   - backend.go: the protocol and TLS towards the backend.
//   - forwarding.go: body limits, timeouts, retries, mirrors, error pages, affinity and canaries.
package annotations

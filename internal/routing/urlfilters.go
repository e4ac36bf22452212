package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/berth-lb/berth/internal/routing/features"
)

// This file has the settings of the filters that redirect a request or rewrite a URL. Package filter applies them. A
// method named needs returns the features that a provider must have for the settings, and a method named references
// returns the templates and regular expressions in the settings; see kinds.go.

// Redirect answers a request with a redirect, instead of sending it to a backend.
type Redirect struct {
	Status int `json:"status"`
	// Location is the new URL. If Location is empty, the new URL is the request's own URL with the parts below
	// replaced. The query is then kept.
	Location Template `json:"location,omitempty"`

	// Scheme and Port must both be set if Location is empty. The scheme's default port is left out of the URL.
	Scheme string `json:"scheme,omitempty"`
	Port   uint16 `json:"port,omitempty"`
	Host   string `json:"host,omitempty"`
	// At most one of Path, Prefix and StripSlash is set. StripSlash removes a final slash from the path.
	Path       *ReplacePath   `json:"path,omitempty"`
	Prefix     *ReplacePrefix `json:"prefix,omitempty"`
	StripSlash bool           `json:"stripSlash,omitempty"`

	// OnlyPath, if set, redirects only the requests for exactly this path. It cannot be combined with OnlyPlain.
	OnlyPath string `json:"onlyPath,omitempty"`
	// OnlyPlain redirects only plain HTTP requests.
	OnlyPlain bool `json:"onlyPlain,omitempty"`
	// SpareSolver exempts ACME challenges, which are the requests below SolverPaths.
	SpareSolver bool `json:"spareSolver,omitempty"`
}

// ToHTTPS returns a redirect that answers plain HTTP requests with a 308 to the same URL on an HTTPS port.
func ToHTTPS(port uint16) *Redirect {
	return &Redirect{Status: 308, Scheme: "https", Port: port, OnlyPlain: true}
}

// AppliesToAll reports whether every request is redirected.
func (r *Redirect) AppliesToAll() bool { return r.OnlyPath == "" && !r.OnlyPlain && !r.SpareSolver }

// Check returns an error if the redirect cannot be written into the configuration of a provider other than the builtin one.
func (r *Redirect) Check() error {
	if !slices.Contains([]int{301, 302, 303, 307, 308}, r.Status) {
		return fmt.Errorf("the provider cannot redirect with status %d; use 301, 302, 303, 307 or 308", r.Status)
	}
	hasValidOrigin := (r.Scheme == "http" || r.Scheme == "https") && IsPlain(r.Host, "-.")
	if len(r.Location) == 0 && !hasValidOrigin {
		return fmt.Errorf("its redirect has scheme %.16q and host %.64q; use scheme http or https, and a DNS name as the host", r.Scheme, r.Host)
	}
	return nil
}

// Origin returns the start of the new URL for a host, such as "https://shop.example.com:8443".
func (r *Redirect) Origin(host string) string {
	if r.Scheme == "http" && r.Port == 80 || r.Scheme == "https" && r.Port == 443 {
		return r.Scheme + "://" + host
	}
	return r.Scheme + "://" + host + ":" + strconv.Itoa(int(r.Port))
}

func (r *Redirect) needs() (needs features.Set) {
	if len(r.Location) > 0 {
		needs = features.Set{features.Redirect}
		needs.Add(features.RareVariables, hasRareVariable(r.Location) || canRedirectElsewhere(r.Location))
		return needs
	}
	needs.Add(features.RedirectPaths, r.Path != nil || r.Prefix != nil)
	needs.Add(features.RedirectToHTTP, r.Scheme != "https")
	needs.Add(features.SeeOther, r.Status == 303)
	needs.Add(features.RedirectPort, r.Scheme == "https" && r.Port != 443)
	needs.Add(features.RedirectOptions, r.StripSlash || r.SpareSolver)
	return needs
}

func (r *Redirect) references() references { return references{templates: []Template{r.Location}} }

func (r *Redirect) String() string {
	path := ""
	switch {
	case r.OnlyPlain:
		return fmt.Sprintf("httpsRedirect[%d]", r.Port)
	case r.OnlyPath != "":
		return fmt.Sprintf("redirect[%q %d %q]", r.OnlyPath, r.Status, r.Location)
	case len(r.Location) > 0:
		return fmt.Sprintf("redirect[%d %q]", r.Status, r.Location)
	case r.Path != nil:
		path = fmt.Sprintf(" path %q", r.Path.With)
	case r.Prefix != nil:
		path = fmt.Sprintf(" prefix %q", r.Prefix.With)
	}
	return fmt.Sprintf("relocate[%d %s://%s:%d%s]", r.Status, r.Scheme, r.Host, r.Port, path)
}

// Rewrite replaces the whole path of a request if Pattern matches the path.
// A request gets a 400 if its new path has a ".." segment, so a capture cannot lead out of the target's directory.
type Rewrite struct {
	// Pattern is a regular expression that ignores case and may match anywhere in the path.
	// It is matched against the result of PathKey. An empty pattern matches every path.
	Pattern string `json:"pattern,omitempty"`
	// To is the new path. If the new path has a query, the request's query is appended to that query.
	// If the new path ends with "?", the request's query is dropped.
	To Template `json:"to"`
}

func (r *Rewrite) String() string { return fmt.Sprintf("rewrite[%q]", r.To) }

func (r *Rewrite) needs() (needs features.Set) {
	needs.Add(features.IntricatePatterns, IsIntricate(r.Pattern))
	needs.Add(features.RewriteVariables, !isPathTemplate(r.To))
	return needs
}

func (r *Rewrite) references() references {
	return references{templates: []Template{r.To}, patterns: []string{r.Pattern}}
}

// ReplacePrefix replaces the part of the path that the route matched. The new prefix is an absolute, escaped path.
type ReplacePrefix struct {
	With string `json:"with"`
}

func (r *ReplacePrefix) String() string { return fmt.Sprintf("replacePrefix[%q]", r.With) }

func (r *ReplacePrefix) needs() (needs features.Set) {
	needs.Add(features.UnusualCharacters, !IsPlainPath(r.With))
	return needs
}

// ReplacePath replaces the whole path. The new path is absolute and escaped.
type ReplacePath struct {
	With string `json:"with"`
}

func (r *ReplacePath) String() string { return fmt.Sprintf("replacePath[%q]", r.With) }

// ResponseRewrite replaces the backend's own host or path in redirects and cookies with what the client should see.
// It corresponds to nginx's proxy_redirect, proxy_cookie_domain and proxy_cookie_path.
type ResponseRewrite struct {
	// Location replaces the start of the Location header, and the start of the URL in the Refresh header.
	Location *Replacement `json:"location,omitempty"`
	// CookieDomain replaces the whole Domain attribute of a Set-Cookie header.
	CookieDomain *Replacement `json:"cookieDomain,omitempty"`
	// CookiePath replaces the start of the Path attribute of a Set-Cookie header.
	CookiePath *Replacement `json:"cookiePath,omitempty"`
}

func (r *ResponseRewrite) String() string { return "responseRewrite" }

func (r *ResponseRewrite) needs() (needs features.Set) {
	used := r.references()
	hasPattern := cmp.Or(used.patterns...) != ""
	needs.Add(features.ResponsePatterns, hasPattern || slices.ContainsFunc(used.templates, hasRareVariable))
	return needs
}

func (r *ResponseRewrite) references() (used references) {
	for _, each := range [...]*Replacement{r.Location, r.CookieDomain, r.CookiePath} {
		if each != nil {
			used.templates = append(used.templates, each.From, each.To)
			used.patterns = append(used.patterns, each.Pattern)
		}
	}
	return used
}

// Replacement changes one header value or cookie attribute.
type Replacement struct {
	// From is the text to find. It is ignored if there is a pattern.
	From Template `json:"from,omitempty"`
	// Pattern, if set, is a regular expression. A value that matches it is replaced as a whole.
	Pattern string `json:"pattern,omitempty"`
	// To is the new text. It may use the pattern's captures.
	To Template `json:"to"`
}

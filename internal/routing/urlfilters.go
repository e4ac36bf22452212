package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/berth-lb/berth/internal/routing/features"
)

// Redirect answers in place of a backend.
type Redirect struct {
	Status int `json:"status"`
	// Location is the new URL. Without it, the new URL is the request's own with the parts below replaced, and the query stays.
	Location Template `json:"location,omitempty"`

	// Scheme and Port are both set if there is no Location. The scheme's usual port is left out of the URL.
	Scheme string `json:"scheme,omitempty"`
	Port   uint16 `json:"port,omitempty"`
	Host   string `json:"host,omitempty"`
	// At most one of these is set. StripSlash drops a final slash from the path.
	Path       *ReplacePath   `json:"path,omitempty"`
	Prefix     *ReplacePrefix `json:"prefix,omitempty"`
	StripSlash bool           `json:"stripSlash,omitempty"`

	// At most one of these is set. OnlyPath lets requests for any other path go on, and OnlyPlain lets HTTPS requests go on.
	OnlyPath  string `json:"onlyPath,omitempty"`
	OnlyPlain bool   `json:"onlyPlain,omitempty"`
	// SpareSolver lets requests below SolverPaths go on.
	SpareSolver bool `json:"spareSolver,omitempty"`
}

// ToHTTPS answers plain requests with a 308 to the same URL on an HTTPS port.
func ToHTTPS(port uint16) *Redirect {
	return &Redirect{Status: 308, Scheme: "https", Port: port, OnlyPlain: true}
}

// Always says that no request gets past the redirect.
func (r *Redirect) Always() bool { return r.OnlyPath == "" && !r.OnlyPlain && !r.SpareSolver }

// Check says why the redirect cannot go into the configuration of nginx, Traefik or a device.
func (r *Redirect) Check() error {
	if !slices.Contains([]int{301, 302, 303, 307, 308}, r.Status) {
		return fmt.Errorf("the provider cannot redirect with status %d; use 301, 302, 303, 307 or 308", r.Status)
	}
	if len(r.Location) == 0 && (r.Scheme != "http" && r.Scheme != "https" || !IsPlain(r.Host, "-.")) {
		return fmt.Errorf("its redirect has scheme %.16q and host %.64q; give http or https, and a DNS name", r.Scheme, r.Host)
	}
	return nil
}

// Origin is the new URL up to its path.
func (r *Redirect) Origin(host string) string {
	if r.Scheme == "http" && r.Port == 80 || r.Scheme == "https" && r.Port == 443 {
		return r.Scheme + "://" + host
	}
	return r.Scheme + "://" + host + ":" + strconv.Itoa(int(r.Port))
}

func (r *Redirect) needs() (needs features.Set) {
	if len(r.Location) > 0 {
		needs = features.Set{features.Redirect}
		needs.Add(features.RareVariables, hasRare(r.Location) || steerable(r.Location))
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

// Rewrite replaces the whole path, if Pattern matches it. The result cannot leave the target's own folder by "..".
type Rewrite struct {
	// Pattern is as a PathRegex's value, but may match anywhere. It sees the path as PathKey gives it. Empty matches all.
	Pattern string `json:"pattern,omitempty"`
	// To is a path. A query in it comes before the request's, which is dropped if To ends with "?".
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

// ReplacePrefix puts a path, escaped and absolute, in place of the part that the route matched.
type ReplacePrefix struct {
	With string `json:"with"`
}

func (r *ReplacePrefix) String() string { return fmt.Sprintf("replacePrefix[%q]", r.With) }

func (r *ReplacePrefix) needs() (needs features.Set) {
	needs.Add(features.AnyText, !IsPlainPath(r.With))
	return needs
}

// ReplacePath puts a path, escaped and absolute, in place of the whole of the request's.
type ReplacePath struct {
	With string `json:"with"`
}

func (r *ReplacePath) String() string { return fmt.Sprintf("replacePath[%q]", r.With) }

// ResponseRewrite corrects what a backend says of where it is.
type ResponseRewrite struct {
	// Location is for the start of the Location header, and of the URL in Refresh.
	Location *Replacement `json:"location,omitempty"`
	// CookieDomain is for the whole domain of a Set-Cookie, and CookiePath for the start of its path.
	CookieDomain *Replacement `json:"cookieDomain,omitempty"`
	CookiePath   *Replacement `json:"cookiePath,omitempty"`
}

func (r *ResponseRewrite) String() string { return "responseRewrite" }

func (r *ResponseRewrite) needs() (needs features.Set) {
	used := r.references()
	needs.Add(features.ResponsePatterns, cmp.Or(used.patterns...) != "" || slices.ContainsFunc(used.templates, hasRare))
	return needs
}

func (r *ResponseRewrite) references() (used references) {
	for _, each := range [...]*Replacement{r.Location, r.CookieDomain, r.CookiePath} {
		if each != nil {
			used.templates, used.patterns = append(used.templates, each.From, each.To), append(used.patterns, each.Pattern)
		}
	}
	return used
}

// Replacement puts To in place of From, or of the whole value if Pattern is set and matches. To may then hold captures.
type Replacement struct {
	From    Template `json:"from,omitempty"`
	Pattern string   `json:"pattern,omitempty"`
	To      Template `json:"to"`
}

package routing

import "time"

// Redirect answers in place of a backend.
type Redirect struct {
	Status   int      `json:"status"`
	Location Template `json:"location"`
	// OnlyPath, if set, lets requests for any other path go on.
	OnlyPath string `json:"onlyPath,omitempty"`
}

// Rewrite replaces the whole path, if Pattern matches it. The result cannot leave the target's own folder by "..".
type Rewrite struct {
	// Pattern is as a PathRegex's value, but may match anywhere. It sees the path as PathKey gives it. Empty matches all.
	Pattern string `json:"pattern,omitempty"`
	// To is a path. A query in it comes before the request's, which is dropped if To ends with "?".
	To Template `json:"to"`
}

// TemplatedHeaders are changes that HeaderChanges cannot make. Each name must pass CheckHeader.
type TemplatedHeaders struct {
	Request  []TemplatedHeader `json:"request,omitempty"`
	Response []TemplatedHeader `json:"response,omitempty"`
}

// TemplatedHeader replaces the fields of its name. A value that comes out empty removes them.
type TemplatedHeader struct {
	Name  string   `json:"name"`
	Value Template `json:"value,omitempty"`
	// Append keeps the others.
	Append bool `json:"append,omitempty"`
	// OnlySuccess leaves a response alone unless it is 200, 201, 204, 206 or a redirect.
	OnlySuccess bool `json:"onlySuccess,omitempty"`
	// OnlySecure leaves plain HTTP alone, and IfAbsent a message that has the header.
	OnlySecure bool `json:"onlySecure,omitempty"`
	IfAbsent   bool `json:"ifAbsent,omitempty"`
	// Input changes the request as if the client had sent it so: the variables of later filters see the new value.
	Input bool `json:"input,omitempty"`
}

// CORS answers OPTIONS itself with a 204, and adds its headers to each response for an allowed origin.
type CORS struct {
	// Origins are "*", or such as https://shop.example.com:8443, whose first label may be "*".
	Origins []string `json:"origins"`
	// These are the headers' values.
	Methods     string        `json:"methods,omitempty"`
	Headers     string        `json:"headers,omitempty"`
	Expose      string        `json:"expose,omitempty"`
	Credentials bool          `json:"credentials,omitempty"`
	MaxAge      time.Duration `json:"maxAge,omitempty"`
}

// ResponseRewrite corrects what a backend says of where it is.
type ResponseRewrite struct {
	// Location is for the start of the Location header, and of the URL in Refresh.
	Location *Replacement `json:"location,omitempty"`
	// CookieDomain is for the whole domain of a Set-Cookie, and CookiePath for the start of its path.
	CookieDomain *Replacement `json:"cookieDomain,omitempty"`
	CookiePath   *Replacement `json:"cookiePath,omitempty"`
}

// Replacement puts To in place of From, or of the whole value if Pattern is set and matches. To may then hold captures.
type Replacement struct {
	From    Template `json:"from,omitempty"`
	Pattern string   `json:"pattern,omitempty"`
	To      Template `json:"to"`
}
